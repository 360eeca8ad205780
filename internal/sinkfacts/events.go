package sinkfacts

import (
	"crypto/sha256"
	"fmt"
	"regexp"
)

var unfitForID = regexp.MustCompile(`[^A-Za-z0-9-]`)

// EntryID spells an entry's name for a Kafka topic or a Redis key. Kafka takes . and _ for the same.
func EntryID(name string) string {
	const longest = 100
	id := unfitForID.ReplaceAllString(name, "-")
	if id == name && len(id) <= longest {
		return id
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.*s.%x", longest, id, sum[:6])
}

// KafkaPrefix starts a deployment's transactional ids, and the topics of its positions.
func KafkaPrefix(deployment string) string { return "driftless." + deployment + "." }

// PositionKey is that of an entry in Redis. In a cluster it starts the key in each slot.
func PositionKey(deployment, entry string) string {
	return ReservedKeys + deployment + ":events:" + EntryID(entry)
}

// StreamCalls are the commands for an entry's streams, and PositionCalls those for its position.
var (
	StreamCalls   = []string{"type K", "xadd K * f v"}
	PositionCalls = []string{"hgetall K", "unlink K"}
)
