package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// CA is a private certificate authority that has signed one server and one client certificate.
type CA struct {
	File           string      // its own certificate, as PEM
	Server, Client Certificate // the server's is valid for 127.0.0.1 and localhost

	pool *x509.CertPool
	name string // the only one in the server's certificate, or ""
}

// Certificate is a key pair in PEM files.
type Certificate struct {
	CertFile, KeyFile string
	BundleFile        string // both in one file, as MongoDB wants them

	pair tls.Certificate
}

// NewCA makes an authority whose files last as long as the test.
func NewCA(tb testing.TB) *CA { return NewCAFor(tb, "") }

// NewCAFor is NewCA with a server certificate that is valid only for the host name, and for no IP address.
func NewCAFor(tb testing.TB, name string) *CA {
	tb.Helper()
	dir := tb.TempDir()
	root := issue(tb, dir, "ca", nil, &x509.Certificate{
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	ca := &CA{File: root.CertFile, pool: x509.NewCertPool(), name: name}
	ca.pool.AddCert(root.pair.Leaf)
	server := &x509.Certificate{
		KeyUsage: x509.KeyUsageDigitalSignature,
		// The nodes of a cluster are also each other's clients.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	if name != "" {
		server.DNSNames, server.IPAddresses = []string{name}, nil
	}
	ca.Server = issue(tb, dir, "server", &root, server)
	ca.Client = issue(tb, dir, "client", &root, &x509.Certificate{
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return ca
}

// ClientConfig trusts the authority and presents the client certificate. For a nil CA it is nil.
func (ca *CA) ClientConfig() *tls.Config {
	if ca == nil {
		return nil
	}
	return &tls.Config{RootCAs: ca.pool, ServerName: ca.name, Certificates: []tls.Certificate{ca.Client.pair}}
}

// ServerConfig presents the server certificate.
func (ca *CA) ServerConfig(requireClientCert bool) *tls.Config {
	config := &tls.Config{ClientCAs: ca.pool, Certificates: []tls.Certificate{ca.Server.pair}}
	if requireClientCert {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config
}

// issue completes the template and signs it, with its own key if issuer is nil.
func issue(tb testing.TB, dir, name string, issuer *Certificate, template *x509.Certificate) Certificate {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(tb, err)
	template.Subject = pkix.Name{CommonName: name, Organization: []string{"Driftless test " + name}}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.pair
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	Must(tb, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(tb, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})

	base := filepath.Join(dir, name)
	c := Certificate{CertFile: base + ".crt", KeyFile: base + ".key", BundleFile: base + ".pem"}
	Must(tb, os.WriteFile(c.CertFile, certPEM, 0o600))
	Must(tb, os.WriteFile(c.KeyFile, keyPEM, 0o600))
	Must(tb, os.WriteFile(c.BundleFile, slices.Concat(certPEM, keyPEM), 0o600))
	c.pair, err = tls.X509KeyPair(certPEM, keyPEM)
	Must(tb, err)
	return c
}
