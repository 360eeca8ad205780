// Package mainjob tests, through the real binary, that collections are copied and then kept equal: snapshots, the
// tail, generations, the one-shot commands, and what happens on bad input.
package mainjob
