package sinktest

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/sinks"
)

// EventHarness connects the suite of [sinks.EventSink] to one kind of sink. Names are as in [Harness].
type EventHarness struct {
	NewSink func(t *testing.T, deployment string) sinks.EventSink
	// Read returns what a reader sees of a topic, in order for each key. A tombstone may have an empty value.
	Read func(t *testing.T, topic string) ([]events.Record, error)
	// Refused is a topic that the sink can never take.
	Refused string
}

// RunEvents runs that suite as parallel subtests of t.
func RunEvents(t *testing.T, harness EventHarness) {
	t.Helper()
	for name, test := range map[string]func(*entry){
		"RecordsArriveAsTheyAre":        recordsArriveAsTheyAre,
		"PositionOutlastsManyWriters":   positionOutlastsManyWriters,
		"LaterWriterShutsOutTheEarlier": laterWriterShutsOutTheEarlier,
		"PositionMovesWithTheRecords":   positionMovesWithTheRecords,
		"RefusalPublishesNothing":       refusalPublishesNothing,
		"EntriesHaveTheirOwnPositions":  entriesHaveTheirOwnPositions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := &deployment{T: t, name: "t" + strings.ToLower(rand.Text()[:10])}
			test(&entry{deployment: d, harness: harness, definition: events.Definition{Name: "shop.{orders}*"}})
		})
	}
}

type entry struct {
	*deployment
	harness    EventHarness
	definition events.Definition
	term       int64
}

// open returns a writer of a new sink, as of another process, and its position.
func (e *entry) open() (sinks.EventWriter, string) {
	e.Helper()
	e.term++
	w, position, err := e.harness.NewSink(e.T, e.name).OpenEvents(e.Context(), e.definition, e.term)
	e.must(err)
	e.Cleanup(w.Close)
	return w, string(position)
}

func (e *entry) publish(w sinks.EventWriter, position string, records ...events.Record) {
	e.Helper()
	refusals, err := w.Publish(e.Context(), records, []byte(position))
	e.must(err)
	e.equal("refusals", map[int]string{}, refusals)
}

func (e *entry) numbered(topic string, number int) events.Record {
	return events.Record{Topic: e.name + topic, Key: []byte("k"), Value: strconv.AppendInt(nil, int64(number), 10)}
}

func (e *entry) wantRead(topic string, want ...events.Record) {
	e.Helper()
	var got []events.Record
	// A commit may reach readers a moment after its answer.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		var err error
		if got, err = e.harness.Read(e.T, e.name+topic); err == nil && len(got) >= len(want) {
			break
		}
	}
	e.equal("records", want, got)
}

func recordsArriveAsTheyAre(e *entry) {
	w, position := e.open()
	e.equal("first position", "", position)
	key := []byte("{a}\x00\xff")
	records := []events.Record{
		{Topic: e.name, Key: key, Value: []byte("\r\n*1\x00"), Headers: []events.Header{{Name: "id", Value: "é \x00"}}},
		{Topic: e.name, Key: key},
	}
	e.publish(w, "one", records...)
	e.wantRead("", records...)
}

func positionOutlastsManyWriters(e *entry) {
	w, _ := e.open()
	e.publish(w, "one", e.numbered("a", 1))
	e.publish(w, "without records")
	for range 12 {
		_, position := e.open()
		e.equal("position", "without records", position)
	}
}

func laterWriterShutsOutTheEarlier(e *entry) {
	for i, topic := range []string{"used", "unused"} {
		earlier, _ := e.open()
		e.publish(earlier, "before", e.numbered("used", i))
		e.open()
		if _, err := earlier.Publish(e.Context(), []events.Record{e.numbered(topic, -1)}, []byte("late")); err == nil {
			e.Fatal("the earlier writer has published")
		}
		_, position := e.open()
		e.equal("position", "before", position)
	}
	e.wantRead("used", e.numbered("used", 0), e.numbered("used", 1))
	e.wantRead("unused")
}

// Each writer counts on from its position until the next one comes between, at any point of a call.
func positionMovesWithTheRecords(e *entry) {
	const rounds = 60
	var writers sync.WaitGroup
	var next int
	var opened atomic.Int64
	for round := range rounds + 1 {
		w, position := e.open()
		opened.Add(1)
		writers.Wait()
		next, _ = strconv.Atoi(position) // there is none at first
		if round == rounds {
			break
		}
		began, took := make(chan struct{}), time.Now()
		writers.Go(func() {
			begin := sync.OnceFunc(func() { close(began) })
			defer begin()
			for n, err := next, error(nil); err == nil; n += 2 {
				topic := []string{"a", "b"}[n/2%2]
				records := []events.Record{e.numbered(topic, n), e.numbered(topic, n+1)}
				late := opened.Load() > int64(round+1)
				if _, err = w.Publish(e.Context(), records, fmt.Append(nil, n+2)); late && err == nil {
					e.Error("the earlier writer has published")
					return
				}
				begin()
			}
		})
		// Without this the two would meet at the same point of a call in every round.
		<-began
		time.Sleep(time.Since(took) * time.Duration(round) / rounds)
	}
	want := map[string][]events.Record{}
	for n := range next {
		topic := []string{"a", "b"}[n/2%2]
		want[topic] = append(want[topic], e.numbered(topic, n))
	}
	e.equal("some records in each round", true, next >= 2*rounds)
	e.wantRead("a", want["a"]...)
	e.wantRead("b", want["b"]...)
}

func refusalPublishesNothing(e *entry) {
	w, _ := e.open()
	e.publish(w, "before")
	records := []events.Record{{Topic: e.harness.Refused, Key: []byte("k")}}
	refusals, err := w.Publish(e.Context(), records, []byte("refused"))
	e.must(err)
	e.equal("has a reason", true, refusals[0] != "")
	_, position := e.open()
	e.equal("position", "before", position)
}

func entriesHaveTheirOwnPositions(e *entry) {
	w, _ := e.open()
	e.publish(w, "ours", e.numbered("a", 1))
	other := &entry{deployment: e.deployment, harness: e.harness, definition: events.Definition{Name: "shop_{orders}*"}}
	theirs, position := other.open()
	e.equal("their position", "", position)
	other.publish(theirs, "theirs")
	e.publish(w, "still ours")

	e.must(e.harness.NewSink(e.T, e.name).ForgetEvents(e.Context(), e.definition.Name))
	_, position = e.open()
	e.equal("a forgotten position", "", position)
	_, position = other.open()
	e.equal("their position", "theirs", position)
	e.wantRead("a", e.numbered("a", 1))
}
