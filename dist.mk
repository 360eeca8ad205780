# Included by the Makefile. For another platform: make dist GOOS=linux GOARCH=arm64
DIST ?= dist
PREFIX ?= /usr/local

DIST_NAME = driftless_$(VERSION)_$(or $(GOOS),$(shell go env GOOS))_$(or $(GOARCH),$(shell go env GOARCH))
RELEASE_FLAGS = -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# Keep in step with the archive in .goreleaser.yaml.
DIST_FILES = LICENSE README.md config.example.yaml config.schema.json docs deploy

.PHONY: dist install completions

dist: completions ## Build a release archive in dist/
	rm -rf "$(DIST)/$(DIST_NAME)"
	mkdir -p "$(DIST)/$(DIST_NAME)"
	CGO_ENABLED=0 go build $(RELEASE_FLAGS) -o "$(DIST)/$(DIST_NAME)/driftless" ./cmd/driftless
	cp -R $(DIST_FILES) "$(DIST)/completions" "$(DIST)/$(DIST_NAME)/"
	tar -C "$(DIST)" -czf "$(DIST)/$(DIST_NAME).tar.gz" "$(DIST_NAME)"
	rm -rf "$(DIST)/$(DIST_NAME)"

install: ## Build the static binary into PREFIX/bin (default /usr/local)
	CGO_ENABLED=0 go build $(RELEASE_FLAGS) -o "$(DESTDIR)$(PREFIX)/bin/driftless" ./cmd/driftless

# The scripts come from a binary for this machine, whatever the archive is for.
completions:
	mkdir -p "$(DIST)/completions"
	CGO_ENABLED=0 GOOS= GOARCH= go build $(RELEASE_FLAGS) -o "$(DIST)/host-driftless" ./cmd/driftless
	for shell in bash zsh fish; do \
		"$(DIST)/host-driftless" completion $$shell > "$(DIST)/completions/driftless.$$shell" || exit; \
	done
	rm "$(DIST)/host-driftless"
