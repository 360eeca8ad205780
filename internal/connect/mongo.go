package connect

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/dns"

	"github.com/driftless-sync/driftless/internal/config"
)

const serverSelectionTimeout = 5 * time.Second

// ErrLookup means that a mongodb+srv URI could not be resolved, which may pass.
var ErrLookup = errors.New("cannot find the servers in DNS")

func openMongo(cfg *config.Config, key, uri string, certs *tls.Config) (*mongo.Client, error) {
	client, err := mongo.Connect(mongoOptions(uri, certs))
	if err == nil {
		return client, nil
	}
	// The driver reports a failed lookup as an invalid URI and drops the cause, so only a lookup of our own can tell.
	if err := lookUp(uri); err != nil {
		return nil, fmt.Errorf("%s: %w: %w", key, ErrLookup, err)
	}
	if client, err = mongo.Connect(mongoOptions(uri, certs)); err != nil { // DNS may have come back just now
		return nil, unusable(cfg, key, err)
	}
	return client, nil
}

// lookUp does the driver's lookup for a mongodb+srv URI, and nothing for any other.
func lookUp(uri string) error {
	parsed, _ := url.Parse(uri)
	if parsed == nil || parsed.Scheme != "mongodb+srv" {
		return nil
	}
	_, err := dns.DefaultResolver.ParseHosts(parsed.Host, parsed.Query().Get("srvServiceName"), true)
	return err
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
	opts.TLSConfig.ServerName = certs.ServerName
	if certs.RootCAs != nil {
		opts.TLSConfig.RootCAs = certs.RootCAs
	}
	if len(certs.Certificates) > 0 {
		opts.TLSConfig.Certificates = certs.Certificates
	}
	return opts
}
