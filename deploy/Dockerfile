# From the top of the checkout:
#   docker build -f deploy/Dockerfile --build-arg VERSION="$(git describe --tags --always)" -t driftless .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY mapping mapping
COPY sinks sinks
COPY snapshot snapshot
COPY sync sync
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /root-fs/usr/local/bin/driftless ./cmd/driftless \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /root-fs/etc/ssl/certs/ca-certificates.crt \
 && mkdir /scratch-tmp

FROM scratch
COPY --from=build /root-fs /
# verify keeps its working files in TMPDIR. With a read-only root, mount a volume there.
COPY --from=build --chown=65532:65532 /scratch-tmp /tmp
COPY LICENSE /LICENSE
ENV DRIFTLESS_CONFIG=/etc/driftless/driftless.yaml TMPDIR=/tmp
# A number, so that Kubernetes can see that it is not root.
USER 65532:65532
EXPOSE 9480
ENTRYPOINT ["/usr/local/bin/driftless"]
CMD ["run"]
