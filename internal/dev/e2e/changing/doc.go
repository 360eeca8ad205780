// Package changing tests how a live deployment is changed: plans, copies that wait, going back, reloads, named sinks,
// explanations, and reading one's own writes.
package changing
