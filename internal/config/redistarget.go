package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/sinks/redis"

	"github.com/driftless-sync/driftless/mapping"
)

func readRedisTarget(s Section, definition mapping.Definition) mapping.Definition {
	d := s.decoder
	definition.Format = mapping.FormatJSON
	definition.Key = s.Text("key", `give a template, as in key: "product:{{_id}}"`)
	before := d.failures
	kind := d.choice(s.get("type"), "string", "hash", "json", "set", "zset")
	knownKind := d.failures == before
	// only returns the node of a key, if that is for this kind.
	only := func(key string, kinds ...string) *node {
		n := s.get(key)
		if slices.Contains(kinds, kind) {
			return n
		}
		if n != nil && knownKind {
			d.failf(n, "is only for the type %s, and this is a %s", strings.Join(kinds, " or "), kind)
		}
		return nil
	}
	options := redis.Options{
		Hash: kind == "hash", JSON: kind == "json",
		TTL: d.duration(only("ttl", "string", "hash", "json"), 0, time.Millisecond),
	}
	member, score := d.text(only("member", "set", "zset")), d.word(only("score", "zset"))
	value, expireAt := d.text(only("value", "string")), d.word(only("expire_at", "string", "hash", "json"))
	if expireAt != "" && options.TTL > 0 {
		d.fail(s.get("expire_at"), "give ttl or expire_at, not both")
	}
	if kind == "zset" {
		s.requireText("score", `name a number or a date, as in score: "{{sales}}"`)
	}

	switch isSet := kind == "set" || kind == "zset"; {
	case d.choice(s.get("mode"), "write", "invalidate") == "invalidate":
		if isSet {
			d.fail(s.get("mode"), "invalidate deletes whole keys, whatever they hold: remove the type")
		}
		definition.Format, definition.Embed, options, expireAt = mapping.FormatNone, nil, redis.Options{}, ""
	case isSet:
		definition.Format, definition.Member, definition.Score = mapping.FormatMember, cmp.Or(member, "{{_id}}"), score
	case value != "":
		definition.Format, definition.Value = mapping.FormatText, value
	}
	if definition.Member+definition.Value != "" {
		// These shape the body that another sink gets, and a change of them must not rebuild this one.
		definition.Include, definition.Exclude, definition.Rename, definition.Embed = nil, nil, nil, nil
	}
	definition.ExpireAt = expireAt
	definition.Options, _ = options.Encode() // It refuses only a negative ttl, which a config cannot spell.
	return definition
}
