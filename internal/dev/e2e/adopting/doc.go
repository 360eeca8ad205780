// Package adopting tests the first hour with Driftless: init, check, least privileges, the move from Monstache, and
// installing. Where the docs give a command, the test runs that text.
package adopting
