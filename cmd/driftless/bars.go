package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	gosync "sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/driftless-sync/driftless/internal/telemetry"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// bars keeps progress bars at the foot of a terminal. What is written to it appears above them.
type bars struct {
	terminal io.Writer

	mu gosync.Mutex
	// container exists only while there are bars. It holds back what is written until it is refreshed.
	container *mpb.Progress
	refresh   chan any
	shown     map[telemetry.Task]*bar
}

type bar struct {
	*mpb.Bar
	reading atomic.Pointer[telemetry.Reading]
}

func (b *bars) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.container != nil {
		if n, err := b.container.Write(line); err == nil {
			b.render()
			return n, nil
		}
	}
	return b.terminal.Write(line)
}

// render does not wait for ever, since a container stops listening once the terminal has failed it.
func (b *bars) render() {
	// The echo of a key such as ^C moves the cursor, and the bars would then wrap.
	_, _ = io.WriteString(b.terminal, "\r")
	select {
	case b.refresh <- nil:
	case <-time.After(time.Second):
	}
}

func (b *bars) draw(readings []telemetry.Reading, redact func(string) string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.container == nil {
		if len(readings) == 0 {
			return
		}
		b.refresh, b.shown = make(chan any), map[telemetry.Task]*bar{}
		b.container = mpb.New(mpb.WithOutput(b.terminal), mpb.WithManualRefresh(b.refresh))
	}
	for task, shown := range b.shown {
		if !slices.ContainsFunc(readings, func(r telemetry.Reading) bool { return r.Task == task }) {
			shown.Abort(true)
			delete(b.shown, task)
		}
	}
	for _, reading := range readings {
		shown := b.shown[reading.Task]
		if shown == nil {
			shown = &bar{}
			shown.reading.Store(&reading)
			if shown.addTo(b.container, plain(redact(reading.Mapping))) != nil {
				continue
			}
			b.shown[reading.Task] = shown
		}
		shown.reading.Store(&reading)
		shown.SetTotal(max(1, reading.Total, reading.Done), false)
		shown.SetCurrent(reading.Done)
	}
	b.render()
}

func (b *bar) addTo(container *mpb.Progress, name string) (err error) {
	column := func(layout decor.WC, text func(*telemetry.Reading) string) decor.Decorator {
		return decor.Any(func(decor.Statistics) string { return text(b.reading.Load()) }, layout)
	}
	task := b.reading.Load().Task
	// With no total at first, a bar does not end by itself on reaching one that was only an estimate.
	b.Bar, err = container.Add(0, mpb.BarStyle().Padding(" ").Build(),
		mpb.PrependDecorators(decor.Name(fmt.Sprintf("%s %.24s in %s", task.Kind, name, task.Sink), decor.WCSyncWidthR)),
		mpb.AppendDecorators(
			column(decor.WC{W: 4}, func(r *telemetry.Reading) string {
				return number(telemetry.Percent(r.Done, r.Total)) + "%"
			}),
			column(decor.WCSyncSpace, func(r *telemetry.Reading) string { return "of " + number(r.Total) }),
			column(decor.WCSyncSpace, func(r *telemetry.Reading) string { return fmt.Sprintf(" %.0f/s", r.Rate) }),
			column(decor.WC{W: 12}, func(r *telemetry.Reading) string { return r.Left() + " left" }),
		))
	return err
}

// close takes the bars off the screen.
func (b *bars) close() {
	b.draw(nil, nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.container == nil {
		return
	}
	// An aborted bar is drawn twice more before it goes, and the last request only shows that the others were served.
	for range 3 {
		b.render()
	}
	b.container.Shutdown()
	b.container = nil
}
