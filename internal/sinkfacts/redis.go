package sinkfacts

import (
	"slices"
	"strings"
)

// ReservedKeys starts every Redis key that holds no document.
const ReservedKeys = "driftless:"

// Ledger is the key of a deployment's ledger. In a cluster it starts the key of each.
func Ledger(deployment string) string { return ReservedKeys + deployment + ":ledger" }

// The commands of the Redis sink, each with arguments that are enough to ask an ACL about it. K stands for the key.
var (
	ConnectCalls = []string{"ping", "select", "client|setname", "command", "asking", "cluster|slots"}
	ScriptCalls  = []string{"eval 0 0", "evalsha 0 0", "time"}
	LedgerCalls  = []string{"hget K f", "hmget K f", "hscan K 0", "hset K f v", "hdel K f", "hincrby K f 1"}
	KeyCalls     = []string{
		"type K", "exists K", "get K", "mget K", "set K v", "mset K v", "unlink K", "pttl K", "pexpire K 1",
		"hgetall K", "hset K f v",
	}
	// InvalidateCalls take the place of KeyCalls where keys are only deleted.
	InvalidateCalls = []string{"unlink K"}
	// These are needed beside KeyCalls for sets and sorted sets, for expire_at, and for the type json.
	MemberCalls = []string{"sadd K m", "srem K m", "sismember K m", "zadd K 1 m", "zrem K m", "zscore K m"}
	ExpiryCalls = []string{"pexpireat K 1", "pexpiretime K"}
	JSONCalls   = []string{"json.set K $ 0", "json.get K"}
)

// NoJSONModule says why a mapping of the type json cannot run.
const NoJSONModule = "this Redis does not know JSON.SET: load its JSON module, or use the type string or hash"

// Rules returns the ACL rules that allow the calls, each once.
func Rules(calls ...string) (rules []string) {
	for _, call := range calls {
		if command, _, _ := strings.Cut(call, " "); !slices.Contains(rules, "+"+command) {
			rules = append(rules, "+"+command)
		}
	}
	return rules
}

// RedisACL is all that the sink's user needs beside the mappings' keys.
func RedisACL() string {
	rules := Rules(slices.Concat(ScriptCalls, LedgerCalls, KeyCalls, ConnectCalls)...)
	return "~" + ReservedKeys + "* " + strings.Join(rules, " ")
}

// ParseInfo returns the fields of a reply to INFO.
func ParseInfo(reply string) map[string]string {
	info := map[string]string{}
	for line := range strings.Lines(reply) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	return info
}

// CrossSlotAdvice is for a server that takes one connection, but no script over several hash slots.
const CrossSlotAdvice = "connect to it as a cluster, with cluster: true in the config (Redis Enterprise and " +
	"Redis Cloud need the OSS Cluster API turned on for that), or use a database with one shard"
