package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const configText = `name: %[1]s
source:
  uri: %[2]q
  enable_images: true
state:
  database: %[1]s_state
http:
  listen: %[5]s
sinks:
  elasticsearch:
    url: %[3]q
  redis:
    url: %[4]q
mappings:
  - name: products
    collection: %[1]s.products
    pipeline:
      - $lookup: {from: brands, localField: brand_id, foreignField: _id, as: brand}
      - $unwind: $brand
    include: [name, price, stock, category, brand.name]
    elasticsearch:
      index: %[1]s-products
    redis:
      key: "%[1]s:product:{{_id}}"
events:
  - name: outbox
    collection: %[1]s.outbox
    format: outbox
    start: snapshot
    redis:
      stream: "%[1]s:events:{{aggregatetype}}"
`

var errEnded = errors.New("the service has ended")

func (s *stage) startDriftless(ctx context.Context) error {
	config := fmt.Sprintf(configText, s.name, s.servers.MongoURI, s.servers.SearchURL, s.servers.RedisURL, s.statusAddr)
	if err := os.WriteFile(s.config, []byte(config), 0o600); err != nil {
		return err
	}
	fmt.Printf("Starting `driftless run` with:\n\n%s\n", config[strings.Index(config, "mappings:"):])
	log, err := os.Create(s.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.binary, "run", "--config", s.config)
	cmd.Stdout, cmd.Stderr = log, log
	if s.service, err = testenv.StartProcess(cmd); err != nil {
		return err
	}
	s.later(func(context.Context) error { s.service.Kill(); return nil })
	took, err := s.await(ctx, s.compare)
	if err == nil {
		fmt.Printf("All %d products are in both sinks, %s after the start.\n", productCount, took)
	}
	return err
}

func (s *stage) stopDriftless() error {
	s.service.Signal(syscall.SIGTERM)
	defer time.AfterFunc(time.Minute, s.service.Kill).Stop()
	if status := s.service.ExitCode(); status != 0 {
		return s.withLog(fmt.Errorf("the service stopped with status %d", status))
	}
	return nil
}

// await repeats a check until it passes, and returns how long that took.
func (s *stage) await(ctx context.Context, check func(context.Context) error) (time.Duration, error) {
	began := time.Now()
	for {
		err, waited := check(ctx), time.Since(began)
		if err == nil {
			return waited.Round(time.Millisecond), nil
		}
		if waited > 2*time.Minute {
			return 0, s.withLog(err)
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-s.service.Done():
			return 0, s.withLog(errEnded)
		case <-time.After(time.Millisecond + waited/10):
		}
	}
}

func (s *stage) withLog(err error) error {
	log, _ := os.ReadFile(s.log)
	return fmt.Errorf("%w\n%s", err, log)
}
