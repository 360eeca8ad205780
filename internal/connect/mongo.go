package connect

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/internal/config"
)

const serverSelectionTimeout = 5 * time.Second

func openMongo(cfg *config.Config, key, uri string, certs *tls.Config) (*mongo.Client, error) {
	client, err := mongo.Connect(mongoOptions(uri, certs))
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return nil, fmt.Errorf("%s: cannot find the servers in DNS: %w", key, lookup)
	}
	if err != nil {
		return nil, unusable(cfg, key, err)
	}
	return client, nil
}

func mongoOptions(uri string, certs *tls.Config) *options.ClientOptions {
	opts := options.Client().SetAppName(appName).SetServerSelectionTimeout(serverSelectionTimeout).ApplyURI(uri)
	// A client-wide timeout ends a change stream that is merely idle.
	opts.Timeout = nil
	opts.SetReadPreference(readpref.Primary())
	if certs == nil {
		return opts
	}
	if opts.TLSConfig == nil {
		return opts.SetTLSConfig(certs)
	}
	// What the tls settings leave out stays as the URI has it.
	if certs.RootCAs != nil {
		opts.TLSConfig.RootCAs = certs.RootCAs
	}
	if len(certs.Certificates) > 0 {
		opts.TLSConfig.Certificates = certs.Certificates
	}
	return opts
}
