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

chaos: ## Run seeded rounds of random writes and faults
	$(WITH_SERVERS) $(GO_TEST) -timeout 2h -run Chaos -v ./internal/e2e/... $(TESTFLAGS)

matrix: ## Run the tests, with those of other server versions and topologies
	$(WITH_SERVERS) $(GO_TEST) -timeout 2h -tags matrix $(PKG) $(TESTFLAGS)
