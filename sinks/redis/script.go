package redis

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

//go:embed lua
var luaFiles embed.FS

// Redis refuses a script without allow-oom before it starts when memory is full, so no write is left half done.
var (
	leadScript       = newScript("allow-oom", "lead")
	createScript     = newScript("allow-oom", "create")
	upsertScript     = newScript("", "beginwrite", "records", "write")
	deleteScript     = newScript("allow-oom", "beginwrite", "records", "write")
	sweepScript      = newScript("allow-oom", "records", "sweep")
	echoScript       = newScript("allow-oom", "echo")
	checkScript      = newScript("allow-oom", "records", "check")
	roomScript       = newScript("", "records", "check")
	openEventsScript = newScript("allow-oom", "events")
	publishScript    = newScript("", "events")
	readScript       = newScript("no-writes", "records", "read")
)

type script struct{ source, digest string }

func newScript(flags string, files ...string) *script {
	source := "#!lua flags=" + flags + "\n"
	for _, file := range append([]string{"ledger"}, files...) {
		text, err := luaFiles.ReadFile("lua/" + file + ".lua")
		if err != nil {
			panic(err)
		}
		source += string(text)
	}
	return &script{source: source, digest: redis.NewScript(source).Hash()}
}

// call is one run of a script on one ledger. Every script answers with an array.
type call struct {
	script *script
	ledger int
	// words is the whole command.
	words []any
	// minCallsAt is the position in words of the least number of calls that the ledger must have seen, or 0.
	minCallsAt int

	reply []any
	err   error
}

// newCall starts a command with room for more words. The caller appends the keys after the ledger, then the arguments.
func (s *Sink) newCall(script *script, ledger, keys, arguments int) *call {
	words := append(make([]any, 0, 4+keys+arguments), "evalsha", script.digest, 1+keys, s.ledgers[ledger])
	return &call{script: script, ledger: ledger, words: words}
}

// sentOnce stops a cluster client from resending a command whose reply was lost, which MaxRetries does not. It still
// follows MOVED and ASK, which say that the command did not run.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// send runs the calls in one pipeline, and gives each a reply or an error.
func (s *Sink) send(ctx context.Context, calls []*call) {
	for len(calls) > 0 {
		pipeline := s.client.Pipeline()
		commands := make([]*redis.Cmd, len(calls))
		for i, c := range calls {
			commands[i] = redis.NewCmd(ctx, c.words...)
			_ = pipeline.Process(ctx, sentOnce{commands[i]}) // It only queues.
		}
		_, failure := pipeline.Exec(ctx)

		var unknown []*call
		for i, c := range calls {
			if c.err = commands[i].Err(); c.err == nil && commands[i].Val() == nil && failure != nil {
				c.err = failure // No connection could be set up, so the command was never answered.
			} else if c.err == nil {
				c.reply, c.err = commands[i].Slice()
			}
			if hasCode(c.err, "NOSCRIPT") && c.words[0] == "evalsha" {
				unknown = append(unknown, c)
			}
		}
		// Each round sends one script in full, which its server then keeps.
		if calls = unknown; len(calls) > 0 {
			calls[0].words[0], calls[0].words[1] = "eval", calls[0].script.source
		}
	}
}

// firstError classifies the first failure among the calls.
func firstError(calls []*call) error {
	for _, c := range calls {
		if c.err != nil {
			return classify(c.err)
		}
	}
	return nil
}

// serverMessage returns the text of an error that the server sent, or "".
func serverMessage(err error) string {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return reply.Error()
	}
	return ""
}

func hasCode(err error, code string) bool { return strings.HasPrefix(serverMessage(err), code+" ") }

// classify turns an error of the client into one of the contract.
func classify(err error) error {
	message := serverMessage(err)
	code, detail, _ := strings.Cut(message, " ")
	switch {
	case code == "FENCED":
		return fmt.Errorf("%w: redis: %s", sinks.ErrFenced, detail)
	case code == "FORMAT":
		return formatError(detail)
	case code == "POSITIONFORMAT":
		return fmt.Errorf("%w: the entry's position in Redis has format %q and this Driftless reads format 1: "+
			"upgrade it", sinks.ErrInvalid, detail)
	case code == "NOJSON":
		return fmt.Errorf("%w: %s", sinks.ErrInvalid, sinkfacts.NoJSONModule)
	case code == "NOAUTH":
		return fmt.Errorf("%w: Redis wants a password: put the user and password in its URL", sinks.ErrDenied)
	case code == "WRONGPASS", strings.Contains(message, "without any password configured"):
		return fmt.Errorf("%w: Redis rejected the user or the password: correct them in its URL", sinks.ErrDenied)
	case code == "NOPERM", strings.Contains(message, "ACL failure"), strings.Contains(message, "The user executing"):
		return fmt.Errorf("%w: the Redis user lacks a right (%w): grant it the mappings' keys and %s; "+
			"`driftless check` names what a type needs beyond that", sinks.ErrDenied, err, requiredACL)
	case code == "WRONGTYPE":
		return fmt.Errorf("%w: a Redis key that starts with %q is not a ledger: delete or rename it (%w)",
			sinks.ErrNotOurs, reserved, err)
	case code == "OOM":
		return fmt.Errorf("%s: %w", fullReason, err)
	case code == "MOVED", strings.Contains(message, "CROSSSLOT"), strings.Contains(message, "same slot"):
		return fmt.Errorf("this Redis is sharded (%w): %s", err, sinkfacts.CrossSlotAdvice)
	}
	return fmt.Errorf("redis: %w", err)
}

const fullReason = "Redis is at its maxmemory: raise it or free some memory"

var requiredACL = sinkfacts.RedisACL()

func formatError(found string) error {
	return fmt.Errorf("%w: the ledger in Redis has format %q and this Driftless reads up to format %s: upgrade it",
		sinks.ErrInvalid, found, newestFormat)
}
