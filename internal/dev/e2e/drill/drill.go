// Package drill holds the steps and checks that end-to-end tests share. Like the harness, it knows the product only
// through its command line, and its methods fail the test when something goes wrong.
package drill

import (
	"fmt"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

// World is a harness.World with shorthands.
type World struct {
	*harness.World
	t *testing.T
}

// New makes a world with a config.
func New(t *testing.T, config string, with ...harness.Option) World {
	t.Helper()
	w := World{harness.New(t, with...), t}
	w.Patience = 3 * time.Minute
	w.Config(config)
	return w
}

// Until waits for a condition.
func (w World) Until(what string, holds func() bool) {
	w.t.Helper()
	w.Eventually(func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("waiting until %s", what)
	})
}
