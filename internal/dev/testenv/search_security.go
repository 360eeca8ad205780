package testenv

import (
	"os"
	"path/filepath"
)

// searchSuperuser is a line of the file realm, which takes a password as it is unless it is spelled like a hash.
const searchSuperuser = "root:for-the-test-only"

var securitySettings = []string{
	"xpack.security.enabled: true",
	"xpack.security.http.ssl.enabled: true",
	"xpack.security.http.ssl.certificate: server.crt",
	"xpack.security.http.ssl.key: server.key",
	"xpack.security.http.ssl.certificate_authorities: ca.crt",
	"xpack.security.http.ssl.client_authentication: required",
}

// writeSecurityFiles copies the certificates, since Elasticsearch reads none outside its configuration directory.
func writeSecurityFiles(dir string, ca *CA) error {
	copies := map[string]string{"server.crt": ca.Server.CertFile, "server.key": ca.Server.KeyFile, "ca.crt": ca.File}
	files := map[string][]byte{"users": []byte(searchSuperuser), "users_roles": []byte("superuser:root")}
	for name, path := range copies {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		files[name] = content
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
