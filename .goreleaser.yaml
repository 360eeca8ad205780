# yaml-language-server: $schema=https://goreleaser.com/static/schema.json
version: 2
project_name: driftless

before:
  hooks:
    # goreleaser wants dist/ empty when it starts.
    - make completions DIST=bin

builds:
  - main: ./cmd/driftless
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    name_template: "driftless_v{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - config.example.yaml
      - config.schema.json
      - docs
      - deploy
      - {src: bin/completions/*, dst: completions, strip_parent: true}

checksum:
  name_template: checksums.txt

release:
  draft: true
