package scaffold

import "testing"

func TestNoPasswordIsWritten(t *testing.T) {
	for address, want := range map[string]string{
		"mongodb://h:27017/shop":                       "mongodb://h:27017/shop",
		"mongodb://u@h/?authMechanism=MONGODB-X509":    "mongodb://u@h/?authMechanism=MONGODB-X509",
		"mongodb+srv://u:s%40cret@h/shop":              "mongodb+srv://u:${PASSWORD}@h/shop",
		"u:secret@h:9200":                              "u:${PASSWORD}@h:9200",
		"redis://:se:c,ret@h":                          "redis://:${PASSWORD}@h",
		"http://a:9200,http://u:secret@b":              "http://a:9200,http://u:${PASSWORD}@b",
		"http://u:secret@a,http://u:secret@b":          "${WHOLE}",
		"http://u:se@cret@a":                           "${WHOLE}",
		"mongodb://h/?tlsCertificateKeyFilePassword=x": "${WHOLE}",
		"${URI:-mongodb://u:secret@h}":                 "${WHOLE}",
		"mongodb://u:${MINE:-secret}@h":                "mongodb://u:${PASSWORD}@h",
		"mongodb://u:${MINE}@h":                        "mongodb://u:${MINE}@h",
		"${URI}":                                       "${URI}",
	} {
		var p page
		if got := p.hide(address, "--flag", "PASSWORD", "WHOLE"); got != want || (got != address) != (len(p.notes) == 1) {
			t.Errorf("%s became %s with the notes %q, want %s", address, got, p.notes, want)
		}
	}
}

func TestDatabaseComesFromTheURIUnlessItIsForTheLogin(t *testing.T) {
	for uri, want := range map[string]string{
		"mongodb://h": "", "mongodb://a,b/?replicaSet=x/y": "", "mongodb://u:p@h/admin": "",
		"mongodb+srv://h/shop?w=1": "shop", "mongodb://h/caf%C3%A9": "café",
	} {
		if got := databaseIn(uri); got != want {
			t.Errorf("%s names %q, want %q", uri, got, want)
		}
	}
}
