package connect

import (
	"context"
	"crypto/tls"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/driftless-sync/driftless/internal/config"
)

var kafkaCodecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// Kafka is the Opener of Kafka. It gives options, since each writer needs a client of its own.
func Kafka(sink *config.KafkaSink, certs *tls.Config) ([]kgo.Opt, func(context.Context) error, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(sink.Brokers...), kgo.ClientID(appName), kgo.DialTimeout(dialTimeout), kgo.DisableClientMetrics(),
		kgo.RetryTimeout(2 * dialTimeout), kgo.ProducerBatchCompression(kafkaCodecs[sink.Compression]),
	}
	if certs != nil {
		options = append(options, kgo.DialTLSConfig(certs))
	}
	switch login := (scram.Auth{User: sink.Username, Pass: sink.Password}); sink.Mechanism {
	case "plain":
		options = append(options, kgo.SASL(plain.Auth{User: sink.Username, Pass: sink.Password}.AsMechanism()))
	case "scram-sha-256":
		options = append(options, kgo.SASL(login.AsSha256Mechanism()))
	case "scram-sha-512":
		options = append(options, kgo.SASL(login.AsSha512Mechanism()))
	}
	return options, func(context.Context) error { return nil }, kgo.ValidateOpts(options...)
}
