package telemetry

import "fmt"

// Seconds spells a time span with its two largest units, as in 0.4s, 12s, 3m05s, 2h10m and 4d03h.
func Seconds(seconds float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch n := int64(seconds); {
	case seconds < 9.95:
		return fmt.Sprintf("%.1fs", seconds)
	case n < minute:
		return fmt.Sprintf("%ds", max(n, 10))
	case n < hour:
		return fmt.Sprintf("%dm%02ds", n/minute, n%minute)
	case n < day:
		return fmt.Sprintf("%dh%02dm", n/hour, n%hour/minute)
	default:
		return fmt.Sprintf("%dd%02dh", n/day, n%day/hour)
	}
}

// Percent allows for a total that is an estimate, and may be too low or not known yet.
func Percent(done, total int64) int64 {
	if total <= 0 {
		return 0
	}
	return min(100, 100*done/total)
}
