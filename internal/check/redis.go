package check

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/mapping"
)

// mayRun asks the ACL about a command without running it. Redis 7 brought the function.
const mayRun = `if not redis.acl_check_cmd then return -1 end
return redis.acl_check_cmd(unpack(ARGV)) and 1 or 0`

func (c *Checker) redisSettings() *config.RedisSink { return c.Sink.Settings.(*config.RedisSink) }

// Redis tests a sink of config.RedisType.
func Redis(ctx context.Context, c *Checker) {
	nodes, err := c.redisNodes(ctx)
	switch {
	case redis.IsAuthError(err):
		c.Add(Error, topicRights, "Redis refuses the login", "set username and password under "+c.key())
	case redis.IsPermissionError(err):
		c.Add(Error, topicRights, fmt.Sprintf("the Redis user cannot connect: %v", err),
			c.setUser(sinkfacts.Rules(sinkfacts.ConnectCalls...)...))
	case err != nil:
		c.Add(Error, topicRedis, fmt.Sprintf("cannot reach Redis: %v", err),
			reachFix(err, c.key(), "start it, or correct url, cluster, sentinel and tls under "+c.key()))
	}
	before := c.Errors
	for _, node := range nodes {
		c.step(ctx, topicRedis, "inspect Redis", func(ctx context.Context) error {
			if fit, err := c.redisInfo(ctx, node); !fit {
				return err
			}
			if !c.redisSettings().Cluster && !c.oneShard(ctx, node) {
				return nil
			}
			return c.redisRights(ctx, node)
		})
	}
	if err == nil && c.Errors == before {
		c.step(ctx, topicRedis, "read the ledger", func(ctx context.Context) error {
			_, err := c.Sink.Store.Survey(ctx, 0)
			return err
		})
	}
}

// redisNodes returns a client for each master, if all of them answer.
func (c *Checker) redisNodes(ctx context.Context) ([]redis.Cmdable, error) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	client := c.Sink.Client.(redis.UniversalClient)
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		if err := client.Ping(ctx).Err(); err != nil {
			return nil, err
		}
		return []redis.Cmdable{client}, nil
	}
	var mu sync.Mutex
	var nodes []redis.Cmdable
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, node)
		return node.Ping(ctx).Err()
	})
	if err != nil {
		return nil, err
	}
	return nodes, nil
}

func (c *Checker) setUser(rules ...string) string {
	words := []string{"redis-cli ACL SETUSER", shellWord(cmp.Or(c.redisSettings().Username, "default"))}
	for _, rule := range rules {
		words = append(words, shellWord(rule))
	}
	return strings.Join(words, " ")
}

// redisInfo reports whether the node is of the kind that the config takes it for.
func (c *Checker) redisInfo(ctx context.Context, node redis.Cmdable) (fit bool, err error) {
	text, err := node.Info(ctx).Result()
	if redis.IsPermissionError(err) {
		c.Add(Note, topicEviction, "the Redis user may not see the version and the eviction policy", c.setUser("+info"))
		return true, nil
	}
	if err != nil {
		return false, err
	}
	info := sinkfacts.ParseInfo(text)
	server := "Redis " + info["redis_version"]
	if version := info["valkey_version"]; version != "" {
		server = "Valkey " + version
	}
	if sink := c.redisSettings(); sink.Cluster {
		server += ", a cluster"
	} else if sink.Sentinel != "" {
		server += ", the master " + sink.Sentinel
	}
	switch {
	case info["redis_mode"] == "sentinel" || info["server_mode"] == "sentinel":
		c.Add(Error, topicRedis, c.key()+".url is a sentinel", "set sentinel: MASTER_NAME under "+c.key())
	case info["cluster_enabled"] == "1" && !c.redisSettings().Cluster:
		c.Add(Error, topicRedis, c.key()+".url is a node of a cluster", "set cluster: true under "+c.key())
	case info["role"] == "slave":
		c.Add(Error, topicRedis, c.key()+".url is a replica", "give the address of its master, "+info["master_host"])
	default:
		c.Add(OK, topicRedis, "the server is "+server, "")
		c.eviction(info["maxmemory_policy"])
		return true, nil
	}
	return false, nil
}

// whichServer returns the id of the server that runs it, or nothing if the user may not see that.
const whichServer = `local info = redis.pcall('INFO', 'server')
return type(info) == 'string' and info:match('run_id:(%w+)') or ''`

// oneShard finds a proxy in front of several shards. The sink's scripts take the ledger and any keys together, which
// some proxies refuse. Others send them to the shard of the first key, where readers would never look.
func (c *Checker) oneShard(ctx context.Context, node redis.Cmdable) bool {
	const probes = 16
	var keys []string
	servers := map[string]bool{}
	for i := range probes {
		keys = append(keys, fmt.Sprint(sinkfacts.Ledger(c.Config.Name), ":", i))
		id, err := node.Eval(ctx, whichServer, keys[i:]).Text()
		if err != nil && !redis.HasErrorPrefix(err, "MOVED") {
			return true // redisRights says why scripts do not run at all.
		}
		servers[id] = true
	}
	var why string
	if refusal, ok := errors.AsType[redis.Error](node.Eval(ctx, whichServer, keys).Err()); ok {
		why = fmt.Sprintf("refuses a script with keys of several hash slots (%v), so every write would fail", refusal)
	} else if len(servers) > 1 {
		why = "runs each script on the shard of its first key, so readers would miss most keys"
	} else {
		return true
	}
	c.Add(Error, topicRedis, c.key()+".url is a sharded Redis behind one address, which "+why,
		sinkfacts.CrossSlotAdvice)
	return false
}

func (c *Checker) eviction(policy string) {
	expires := false
	for _, t := range c.targetsIn(c.Sink.Name) {
		expires = expires || t.Definition().ExpireAt != ""
	}
	switch {
	case strings.HasPrefix(policy, "volatile-") && expires:
		c.Add(Warning, topicEviction, "at its memory limit, the policy "+policy+" evicts keys before their expire_at, "+
			"and only verify finds that", "redis-cli CONFIG SET maxmemory-policy noeviction")
	case strings.HasPrefix(policy, "allkeys-"):
		c.Add(Warning, topicEviction, "at its memory limit, the policy "+policy+" evicts keys that nothing writes again, "+
			"and can evict the ledger, which costs a rebuild", "redis-cli CONFIG SET maxmemory-policy noeviction "+
			"(or volatile-lru, if the mappings have a ttl)")
	case policy != "":
		c.Add(OK, topicEviction, "the policy "+policy+" never evicts the ledger", "")
	}
}

func (c *Checker) redisRights(ctx context.Context, node redis.Cmdable) error {
	verdict, err := node.Eval(ctx, mayRun, nil, "ping").Int()
	switch {
	case redis.IsPermissionError(err):
		c.Add(Error, topicRights, "the Redis user may not run scripts",
			c.setUser(sinkfacts.Rules(sinkfacts.ScriptCalls...)...))
		return nil
	case err != nil:
		return err
	case verdict < 0:
		c.Add(Error, topicRedis, "Redis is older than 7.0", "upgrade it to Redis 7 or Valkey")
		return nil
	}
	before := c.Errors
	if err := c.redisCalls(ctx, node, sinkfacts.ReservedKeys+"*", sinkfacts.Ledger(c.Config.Name),
		slices.Concat(sinkfacts.ScriptCalls, sinkfacts.LedgerCalls)); err != nil {
		return err
	}
	for _, t := range c.targetsIn(c.Sink.Name) {
		calls := keyCalls(t.Definition())
		if slices.Contains(calls, sinkfacts.JSONCalls[0]) && node.Eval(ctx, mayRun, nil, "json.get", "k").Err() != nil {
			problem, fix, _ := strings.Cut(sinkfacts.NoJSONModule, ": ")
			c.Add(Error, topicRedis, "mapping "+t.name+" has the type json, but "+problem, fix)
			continue
		}
		for _, pattern := range t.patterns(t.Definition().Key) {
			if err := c.redisCalls(ctx, node, pattern, t.example(pattern), calls); err != nil {
				return err
			}
		}
	}
	for _, e := range c.entriesIn(c.Sink.Name) {
		err := c.redisCalls(ctx, node, sinkfacts.ReservedKeys+"*", sinkfacts.PositionKey(c.Config.Name, e.name),
			sinkfacts.PositionCalls)
		for _, pattern := range e.patterns(e.compiled.Topic) {
			err = cmp.Or(err, c.redisCalls(ctx, node, pattern, e.example(pattern), sinkfacts.StreamCalls))
		}
		if err != nil {
			return err
		}
	}
	if c.Errors == before {
		c.Add(OK, topicRights, "the Redis user may write the ledger and the mappings' keys", "")
	}
	return nil
}

func keyCalls(definition mapping.Definition) []string {
	if definition.Format == mapping.FormatNone {
		return sinkfacts.InvalidateCalls
	}
	calls := slices.Clone(sinkfacts.KeyCalls)
	if definition.Format == mapping.FormatMember {
		calls = append(calls, sinkfacts.MemberCalls...)
	}
	if definition.ExpireAt != "" {
		calls = append(calls, sinkfacts.ExpiryCalls...)
	}
	var options struct{ JSON bool }
	if json.Unmarshal(definition.Options, &options) == nil && options.JSON {
		calls = append(calls, sinkfacts.JSONCalls...)
	}
	return calls
}

var globEscapes = strings.NewReplacer(`\`, `\\`, "?", `\?`, "[", `\[`, "]", `\]`, " ", "?")

func (c *Checker) redisCalls(ctx context.Context, node redis.Cmdable, pattern, key string, calls []string) error {
	var denied []string
	for _, call := range calls {
		var args []any
		for arg := range strings.FieldsSeq(call) {
			if arg == "K" {
				arg = key
			}
			args = append(args, arg)
		}
		verdict, err := node.Eval(ctx, mayRun, nil, args...).Int()
		if err != nil {
			return err
		}
		if verdict == 0 {
			denied = append(denied, call)
		}
	}
	if rules := sinkfacts.Rules(denied...); len(rules) > 0 {
		c.Add(Error, topicRights, fmt.Sprintf("the Redis user lacks %s on the keys %s", strings.Join(rules, " "), pattern),
			c.setUser(append([]string{"~" + globEscapes.Replace(pattern)}, rules...)...))
	}
	return nil
}
