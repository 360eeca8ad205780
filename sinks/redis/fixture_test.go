package redis

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// fixture is one deployment with a leader of partition 0. Its helpers end the test when something fails.
type fixture struct {
	testing.TB
	client redis.UniversalClient
	name   string
	sink   *Sink
	writer sinks.Writer
	term   int64
}

func onShared(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t, connect(t, testenv.Redis(t)))
	cleanUp(t, f.client, f.name)
	return f
}

func onPrivate(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t, connect(t, testenv.PrivateRedis(t, testenv.RedisOptions{Volatile: true}).URL))
}

func newFixture(tb testing.TB, client redis.UniversalClient) *fixture {
	f := &fixture{TB: tb, client: client, name: testenv.Name(tb)}
	f.sink = New(client, f.name)
	f.lead("")
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(want, got any) {
	f.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.Fatalf("-want +got:\n%s", diff)
	}
}

// fails wants an error of the kind, or if that is nil one of no kind, that mentions the text.
func (f *fixture) fails(err, kind error, mention string) {
	f.Helper()
	for _, known := range []error{sinks.ErrFenced, sinks.ErrDenied, sinks.ErrInvalid, sinks.ErrNotOurs} {
		if err == nil || errors.Is(err, known) != errors.Is(kind, known) || !strings.Contains(err.Error(), mention) {
			f.Fatalf("got %v, want an error of kind %v that mentions %q", err, kind, mention)
		}
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fixture) do(words ...any) any {
	f.Helper()
	reply, err := f.client.Do(f.Context(), words...).Result()
	if !errors.Is(err, redis.Nil) {
		f.must(err)
	}
	return reply
}

func (f *fixture) lead(wantEchoes ...string) {
	f.Helper()
	f.term++
	writer, echoes, err := f.sink.Lead(f.Context(), 0, f.term)
	f.must(err)
	slices.Sort(echoes)
	f.equal(wantEchoes, echoes)
	f.writer = writer
}

func (f *fixture) generation(owner string, number int64, options Options) sinks.Generation {
	encoded, err := options.Encode()
	f.must(err)
	definition := mapping.Definition{Name: "mapping-" + owner, Format: mapping.FormatJSON, Options: encoded}
	return sinks.Generation{Owner: owner, Number: number, Definition: definition}
}

func invalidating(g sinks.Generation) sinks.Generation {
	g.Definition.Format = mapping.FormatNone
	return g
}

func (f *fixture) key(name string) string { return f.name + ":" + name }

// at is a write to the named key. Without a body it is a delete or an invalidation.
func (f *fixture) at(name string, version sinks.Version, body string) sinks.Write {
	write := sinks.Write{Location: mapping.Location{Key: f.key(name)}, Version: version}
	if body != "" {
		write.Body = []byte(body)
	}
	return write
}

func (f *fixture) many(prefix string, count int, version sinks.Version, body string) []sinks.Write {
	writes := make([]sinks.Write, count)
	for i := range writes {
		writes[i] = f.at(fmt.Sprint(prefix, i), version, body)
	}
	return writes
}

// write wants one outcome for all the writes, and returns the reason of the first.
func (f *fixture) write(g sinks.Generation, want sinks.Outcome, writes ...sinks.Write) string {
	f.Helper()
	results, err := f.writer.Write(f.Context(), g, writes)
	f.must(err)
	for i, result := range results {
		if result.Outcome != want {
			f.Fatalf("the write to %q gave %+v, want outcome %d", writes[i].Location.Key, result, want)
		}
	}
	return results[0].Reason
}

func (f *fixture) writeError(g sinks.Generation, writes ...sinks.Write) error {
	_, err := f.writer.Write(f.Context(), g, writes)
	return err
}

func (f *fixture) check(generations ...sinks.Generation) error {
	_, err := f.writer.Check(f.Context(), generations)
	return err
}

// holds wants the named key to hold the string, or for "" to be absent.
func (f *fixture) holds(name, want string) {
	f.Helper()
	f.equal(want, text(f.do("get", f.key(name))))
}

// entries counts the entries in a standalone server's ledger.
func (f *fixture) entries() int {
	fields, err := f.client.HKeys(f.Context(), f.sink.ledgers[0]).Result()
	f.must(err)
	return len(slices.DeleteFunc(fields, isReserved))
}

func (f *fixture) scan(g sinks.Generation) map[string]sinks.Version {
	found := map[string]sinks.Version{}
	f.must(f.sink.Scan(f.Context(), g, func(entries []sinks.Entry) error {
		for _, entry := range entries {
			found[strings.TrimPrefix(entry.Location.Key, f.key(""))] = entry.Version
		}
		return nil
	}))
	return found
}
