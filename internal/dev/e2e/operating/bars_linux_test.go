package operating

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const columns = 80

// onTerminal runs the binary on a pseudo-terminal, and returns all that it wrote there.
func onTerminal(t *testing.T, w *harness.World, args ...string) string {
	t.Helper()
	ours, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	defer ours.Close()
	fd := int(ours.Fd())
	testenv.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	testenv.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columns}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	testenv.Must(t, err)
	theirs, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)

	cmd := exec.Command(harness.Binary(t), append(args, "--config", "driftless.yaml")...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = w.Dir, theirs, theirs, append(os.Environ(), "TERM=xterm")
	process, err := testenv.StartProcess(cmd)
	testenv.Must(t, err)
	defer time.AfterFunc(w.Patience, process.Kill).Stop()
	testenv.Must(t, theirs.Close())
	output, _ := io.ReadAll(ours) // ends with EIO, once the process has
	if code := process.ExitCode(); code != 0 {
		t.Fatalf("%v exited with %d:\n%q", args, code, output)
	}
	return string(output)
}

// erase is the one control sequence that the bars use: so many lines up, and clear from there down.
var erase = regexp.MustCompile(`\x1b\[(\d+)A\x1b\[J`)

// screens replays output, and returns what a terminal shows before each erasure and at the end.
func screens(output string) (all []string) {
	output = strings.ReplaceAll(output, "\r", "")
	var screen string
	erasures := erase.FindAllStringSubmatch(output, -1)
	for i, text := range erase.Split(output, -1) {
		screen += text
		if all = append(all, screen); i < len(erasures) {
			up, _ := strconv.Atoi(erasures[i][1])
			lines := strings.SplitAfter(screen, "\n")
			screen = strings.Join(lines[:max(0, len(lines)-1-up)], "")
		}
	}
	return all
}

func TestBarsShowRateAndTimeLeftOnATerminalAndThenLeaveIt(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("snapshot: {rate: 40}\nstate:\n  lease: 30s" + inRedis)
	fill(w, 200)
	w.MustRun("status") // writes the config

	for _, c := range []struct{ command, task, remains string }{
		{"resnapshot", "snapshot", `.*snapshot started.*\n.*snapshot published.*\nPublished, with 0 dead letters.\n`},
		{"verify", "verify", `MAPPING .*\nitems +redis +200 .*\n`},
	} {
		all := screens(onTerminal(t, w, c.command))
		bar := `^` + c.task + ` items in redis +\[=*>? *\] +[1-9]\d*% of 200 +[1-9]\d*/s +\d\S*s left$`
		wantMatches(t, strings.Join(all, ""), bar)
		for _, screen := range all {
			bars := regexp.MustCompile(`(?m)^.* left$`).FindAllString(screen, -1)
			if len(bars) > 1 || len(bars) == 1 && len(bars[0]) > columns {
				t.Fatalf("a bar was left behind, or wraps:\n%s", screen)
			}
		}
		wantMatches(t, all[len(all)-1], `\A`+c.remains+`\z`)
	}
}
