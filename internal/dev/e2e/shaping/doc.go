// Package shaping tests, through the real binary, that targets stay exact for every way of writing a mapping.
//
// SHAPING_SEEDS=N runs the property test with the seeds 1 to N, and SHAPING_SEED=N with that one alone.
package shaping
