package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/drivers"
)

var repository = os.DirFS("../..")

func readFromRepository(t *testing.T, path string) string {
	t.Helper()
	data, err := fs.ReadFile(repository, path)
	testenv.Must(t, err)
	return string(data)
}

func TestGuaranteesNameTestsThatExist(t *testing.T) {
	var tests strings.Builder
	testenv.Must(t, fs.WalkDir(repository, ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests.WriteString(readFromRepository(t, path))
		}
		return err
	}))
	names := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(readFromRepository(t, "docs/guarantees.md"), -1)
	if len(names) == 0 {
		t.Fatal("the page names no test")
	}
	for _, name := range names {
		if !strings.Contains(tests.String(), "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}

func TestConfigInTheREADMELoads(t *testing.T) {
	t.Setenv("MONGODB_URI", "mongodb://localhost:27017")
	_, rest, _ := strings.Cut(readFromRepository(t, "README.md"), "```yaml\n")
	text, _, _ := strings.Cut(rest, "```")
	cfg, err := config.Parse("README.md", []byte(text), drivers.All.Types()...)
	testenv.Must(t, err)
	if len(cfg.Definitions(config.Elasticsearch)) != 1 || len(cfg.Definitions(config.Redis)) != 1 {
		t.Errorf("the mapping does not reach both sinks: %v", cfg.MappingNames())
	}
}
