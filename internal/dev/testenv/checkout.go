package testenv

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// BuildDriftless builds the command of this checkout into dir, and returns its path.
func BuildDriftless(ctx context.Context, dir string) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	binary, err := filepath.Abs(filepath.Join(dir, "driftless"))
	if err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-o", binary, "./cmd/driftless")
	build.Dir, build.Stderr = root, os.Stderr
	process, err := StartProcess(build)
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, process.Kill)() // the compilers too
	if process.ExitCode() != 0 {
		return "", errors.Join(errors.New("go build ./cmd/driftless failed"), ctx.Err())
	}
	return binary, nil
}

// ModuleRoot returns the top of the checkout that holds the working directory.
func ModuleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for !exists(filepath.Join(dir, "go.mod")) {
		if dir == filepath.Dir(dir) {
			return "", errors.New("no go.mod above the working directory: run this inside the Driftless checkout")
		}
		dir = filepath.Dir(dir)
	}
	return dir, nil
}
