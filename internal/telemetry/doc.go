// Package telemetry lets people and machines see how a service is doing: health checks, metrics, the status page,
// progress, the warning about the oplog window, and scheduled verification.
//
// /healthz, /readyz and /metrics answer from memory and never wait for a server. What only MongoDB knows, such as dead
// letters and oplog headroom, is read in the background, and the sinks are probed there. Every text that is served has
// been through Options.Redact.
package telemetry
