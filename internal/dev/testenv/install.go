package testenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// The versions that are tested, for the Version field of the options. Other exact versions may be given in the same
// form. An empty Version means the variable DRIFTLESS_TEST_MONGODB_VERSION, DRIFTLESS_TEST_SEARCH_VERSION or
// DRIFTLESS_TEST_REDIS_VERSION, and without that MongoDB8, OpenSearch3 or Redis8.
const (
	MongoDB6       = "mongodb-6.0.16"
	MongoDB7       = "mongodb-7.0.34"
	MongoDB8       = "mongodb-8.0.23"
	OpenSearch2    = "opensearch-2.19.1"
	OpenSearch3    = "opensearch-3.5.0"
	Elasticsearch8 = "elasticsearch-8.19.7"
	Elasticsearch9 = "elasticsearch-9.0.0"
	Redis7         = "redis-7.4.7"
	Redis8         = "redis-8.8.0"
	Valkey         = "valkey-9.1.0"
)

// release is a version of a server program.
type release struct {
	product, number string
	isDefault       bool // nobody asked for this version, so another on PATH may stand in
}

// chooseRelease resolves an option. known lists the tested versions, the default first. A leading part of one of
// them, such as "mongodb-6", "6.0" or "valkey", selects it.
func chooseRelease(option, variable string, known ...string) (release, error) {
	asked := cmp.Or(option, os.Getenv(variable))
	if asked == "" {
		r := parseRelease(known[0])
		r.isDefault = true
		return r, nil
	}
	want := parseRelease(asked)
	want.product = cmp.Or(want.product, parseRelease(known[0]).product)
	productKnown := false
	for _, version := range known {
		if r := parseRelease(version); r.product == want.product {
			if want.number == "" || hasVersionPrefix(r.number, want.number) {
				return r, nil
			}
			productKnown = true
		}
	}
	if !productKnown || !versionNumber.MatchString(want.number) {
		return release{}, fmt.Errorf("unknown version %q (see %s): use one like %q", asked, variable, known)
	}
	return want, nil
}

var versionNumber = regexp.MustCompile(`^\d+(\.\d+)*$`)

func hasVersionPrefix(number, prefix string) bool { return strings.HasPrefix(number+".", prefix+".") }

func parseRelease(version string) release {
	if versionNumber.MatchString(version) {
		return release{number: version}
	}
	product, number, _ := strings.Cut(version, "-")
	return release{product: product, number: number}
}

// program returns the path of an executable of a conda-forge package, which it installs if need be.
func (r release) program(ctx context.Context, condaPackage, executable string) (string, error) {
	prefix, err := installConda(ctx, condaPackage, r.number)
	if errors.Is(err, errNoConda) && r.isDefault {
		if path, lookErr := exec.LookPath(executable); lookErr == nil {
			return path, nil
		}
		return "", fmt.Errorf("%w, or put %s on PATH", err, executable)
	}
	return filepath.Join(prefix, "bin", executable), err
}

var errNoConda = errors.New("install micromamba, mamba or conda")

func condaTool() string {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

// installConda returns a prefix that holds one package and what it needs.
func installConda(ctx context.Context, name, version string) (string, error) {
	return installOnce(ctx, name+"-"+version, func(prefix string) error {
		tool := condaTool()
		if tool == "" {
			return fmt.Errorf("cannot start a private server without %s %s: %w", name, version, errNoConda)
		}
		fmt.Fprintf(os.Stderr, "Installing %s %s from conda-forge into %s\n", name, version, prefix)
		if name == "llama.cpp" {
			version += "=cpu*" // the others bring gigabytes for a GPU
		}
		err := runInstaller(ctx, filepath.Dir(prefix), tool,
			"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
			name+"="+version)
		if err == nil && name == "opensearch" { // the server insists on a folder that the package lacks
			err = os.MkdirAll(filepath.Join(prefix, openSearchHome, "plugins"), 0o755)
		}
		return err
	})
}

// installOnce fills a directory of the cache unless that was done before. Conda prefixes cannot be renamed into
// place, so a marker written last tells a whole installation from an interrupted one.
func installOnce(ctx context.Context, name string, install func(dir string) error) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	marker := filepath.Join(dir, ".installed")
	if exists(marker) {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", fmt.Errorf("%w: set DRIFTLESS_TEST_CACHE to a writable directory", err)
	}
	// One lock for the whole cache, since installers also share their own download cache.
	var lock *os.File
	err = poll(ctx, 30*time.Minute, func(context.Context) (err error) {
		if lock, err = tryLock(filepath.Join(cache, ".lock")); err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return permanent{err}
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("lock %s: %w", cache, err)
	}
	defer lock.Close()
	if exists(marker) {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := install(dir); err != nil {
		return "", err
	}
	if os.Geteuid() == 0 { // whatever the umask, nobody must be able to run the search servers
		if err := errors.Join(openToAll(cache), walk(dir, openToAll)); err != nil {
			return "", err
		}
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

func cacheDir() (string, error) {
	if dir := os.Getenv("DRIFTLESS_TEST_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	if os.Geteuid() == 0 { // root's home is closed to nobody
		return "/var/cache/driftless", nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w: set DRIFTLESS_TEST_CACHE to a writable directory", err)
	}
	return filepath.Join(dir, "driftless"), nil
}

func runInstaller(ctx context.Context, dir, program string, args ...string) error {
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &output, &output
	process, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, process.Kill)()
	<-process.Done()
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("%s: %s\n%s", cmd, cmd.ProcessState, lastLines(output.String()))
	}
	return nil
}

// tryLock takes a lock that lasts until the file is closed or the process ends.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// walk visits dir and everything in it but symbolic links.
func walk(dir string, visit func(path string) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return err
		}
		return visit(path)
	})
}

// openToAll is chmod a+rX.
func openToAll(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	mode := info.Mode() | 0o444
	if mode&0o100 != 0 {
		mode |= 0o111
	}
	return os.Chmod(path, mode)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
