VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

# Narrow a run with, for example: make test PKG=./sinks/... TESTFLAGS='-run Fence -v'
PKG ?= ./...
TESTFLAGS ?=
# PACKAGES packages run at once, and PARALLEL tests in each. Tests mostly wait, so that is more than there are cores.
# Yet more is slower, since a waiting service polls its servers.
PACKAGES ?= 3
PARALLEL ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
# These take longest, so they start first.
LONGEST := $(addprefix ./internal/dev/e2e/,chaos mainjob partitions faults shaping changing operating isolation publishing models adopting)

WITH_SERVERS := go run ./internal/dev/cmd/withservers --
# Tests need no debug information, and these packages compile in half the time or less without inlining.
UNINLINED := ./internal/dev github.com/redis github.com/elastic github.com/aws
FAST_BUILD := -gcflags=all=-dwarf=false $(patsubst %,'-gcflags=%/...=-dwarf=false -l',$(UNINLINED))

LINT_VERSION := v2.15.0
LINT_DIR := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/driftless/golangci-lint-$(LINT_VERSION)

.PHONY: help build test quick test-tools lint vet demo bench chaos matrix

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the static binary bin/driftless
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/driftless ./cmd/driftless

# The first line puts the binary in the build cache, or else each end-to-end package would build it.
test: export GOFLAGS += $(FAST_BUILD)
test: export GOGC = 400
test: export GORACE = atexit_sleep_ms=0
test: ## Start the servers and run the tests with the race detector
	go run -race -exec true ./cmd/driftless
	go run -race ./internal/dev/cmd/withservers -- \
		go test -race -tags servers -vet=off -count=1 -timeout 20m -p $(PACKAGES) -parallel $(PARALLEL) \
		$(if $(filter ./...,$(PKG)),$(LONGEST)) $(PKG) $(TESTFLAGS)

quick: ## Run the tests that need no server
	go test -short $(PKG) $(TESTFLAGS)

lint: $(LINT_DIR)/golangci-lint ## Run the pinned golangci-lint
	$< run $(PKG)

$(LINT_DIR)/golangci-lint:
	GOBIN=$(LINT_DIR) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

vet: ## Run go vet
	go vet -tags servers,matrix,tools $(PKG)

demo: ## Sync a small shop between real servers
	go run ./internal/dev/cmd/demo

bench: ## Run the benchmark, beside the binary that MONSTACHE names; takes BENCHFLAGS
	go run ./internal/dev/cmd/bench $(BENCHFLAGS)

FAULTS ?= 500
SEED ?= 1
# Every takeover waits this long. A busy machine needs more.
LEASE ?= $(if $(filter production,$(TOPOLOGY)),3s,2s)
TOPOLOGY ?= single

# The production topology starts all its servers itself.
chaos: ## Run seeded rounds of random writes and faults; takes FAULTS, SEED, and TOPOLOGY=production or events
	$(if $(filter production,$(TOPOLOGY)),,$(WITH_SERVERS)) go test -count=1 -parallel 8 -timeout 3h -v \
		./internal/dev/e2e/$(if $(filter events,$(TOPOLOGY)),publishing -run Chaos,chaos) $(TESTFLAGS) \
		-chaos.faults $(FAULTS) -chaos.seed $(SEED) -chaos.lease $(LEASE) -chaos.topology $(TOPOLOGY)

# The files and the tests that a build tag adds to those of make test.
tagged_files = $(shell grep -rlx '//go:build $(1)' --include='*_test.go' .)
tagged_tests = $(shell sed -n 's/^func \(Test[A-Za-z0-9_]*\).*testing\.T.*/\1/p' $(call tagged_files,$(1)) | paste -sd '|' -)
run_tagged = $(WITH_SERVERS) go test -count=1 -p 1 -parallel 3 -timeout 1h -tags servers,$(1) \
	-run '^($(call tagged_tests,$(1)))$$' $(sort $(dir $(call tagged_files,$(1)))) $(TESTFLAGS)

matrix: ## Test other server versions and topologies, and the Kubernetes manifest
	$(call run_tagged,matrix) -v

test-tools: ## Test the status page, the alert rules and installing; needs chromium and promtool
	$(call run_tagged,tools)

include dist.mk
