VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

# Narrow a run with, for example: make test PKG=./sinks/... TESTFLAGS='-run Fence -v'
PKG ?= ./...
TESTFLAGS ?=
# Tests mostly wait for servers, so far more of them run at once than there are cores.
PARALLEL ?= 8

WITH_SERVERS := go run ./internal/cmd/withservers --
GO_TEST := go test -race -count=1 -parallel $(PARALLEL)

LINT_VERSION := v2.15.0
LINT_DIR := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/driftless/golangci-lint-$(LINT_VERSION)

.PHONY: help build test lint vet demo bench chaos matrix

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the static binary bin/driftless
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/driftless ./cmd/driftless

test: ## Start the servers and run the tests with the race detector
	$(WITH_SERVERS) $(GO_TEST) $(PKG) $(TESTFLAGS)

lint: $(LINT_DIR)/golangci-lint ## Run the pinned golangci-lint
	$< run $(PKG)

$(LINT_DIR)/golangci-lint:
	GOBIN=$(LINT_DIR) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

vet: ## Run go vet
	go vet -tags matrix $(PKG)

demo: ## Sync a small shop between real servers
	go run ./internal/cmd/demo

bench: ## Measure a snapshot beside the search server's own rate
	go run ./internal/cmd/bench

FAULTS ?= 500
SEED ?= 1
# Every takeover waits this long. A busy machine needs more.
LEASE ?= 2s

chaos: ## Run seeded rounds of random writes and faults; takes FAULTS and SEED
	$(WITH_SERVERS) go test -count=1 -parallel 4 -timeout 2h -v ./internal/e2e/chaos $(TESTFLAGS) \
		-chaos.faults $(FAULTS) -chaos.seed $(SEED) -chaos.lease $(LEASE)

# The tests that the build tag adds, without those that make test runs.
MATRIX_FILES = $(shell grep -rlx '//go:build matrix' --include='*_test.go' .)
MATRIX_TESTS = $(shell sed -n 's/^func \(Test[A-Za-z0-9_]*\).*testing\.T.*/\1/p' $(MATRIX_FILES) | paste -sd '|' -)

matrix: ## Test other server versions and topologies, and the Kubernetes manifest
	$(WITH_SERVERS) go test -count=1 -p 1 -parallel 3 -timeout 1h -tags matrix -v -run '^($(MATRIX_TESTS))$$' \
		$(filter-out ./internal/e2e/matrix/,$(sort $(dir $(MATRIX_FILES)))) ./internal/e2e/matrix/ $(TESTFLAGS)

include dist.mk
