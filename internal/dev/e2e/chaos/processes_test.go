package chaos

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

func (w *world) start(partition int) *harness.Process {
	return w.Start("run", "--partition", strconv.Itoa(partition))
}

const (
	leading  = `\bleading\b.*deployment=`
	standing = leading + `|standby: |lost the lease`
)

func leads(process *harness.Process) bool {
	lines := process.LogLines(standing)
	return len(lines) > 0 && strings.Contains(lines[len(lines)-1], "deployment=")
}

// leader waits until just one of a partition's processes says that it leads, and returns its place.
func (w *world) leader(partition int) (place int) {
	pair := w.processes[partition]
	w.Eventually(func() error {
		if pair[0].Exited() || pair[1].Exited() {
			w.t.Fatalf("a process of partition %d ended by itself", partition)
		}
		first, second := leads(pair[0]), leads(pair[1])
		if first == second {
			return fmt.Errorf("the processes of partition %d both say that they lead: %t", partition, first)
		}
		if second {
			place = 1
		}
		return nil
	})
	return place
}

// replace kills a process, and starts another in its place.
func (w *world) replace(partition, place int) {
	w.processes[partition][place].Kill()
	w.processes[partition][place] = w.start(partition)
}
