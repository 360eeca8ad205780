package scaffold

import (
	"regexp"
	"strings"
)

// secretName matches the end of a name in lower case, once only _ stands between its words.
var secretName = regexp.MustCompile(`(^|_)(pass(word|wd|phrase|code)|pwd|secret|salt|otp|ssn|cvv|cvc|credentials?|` +
	`(access|refresh|auth|api|id|session|reset|bearer|login|verification|verify|confirmation|remember)_?tokens?|` +
	`(api|private|secret|access|signing|encryption)_?keys?|(credit_?)?card_?(number|no)|credit_?card|` +
	`social_security_number|(recovery|backup)_?codes)(_?(hash|hashed|digest|salt|encrypted|enc))?$|` +
	`^(token|jwt|pass|pin|hash)$`)

var wordBreak = regexp.MustCompile(`(\p{Ll}|\d)(\p{Lu})|[- ]`)

// removeSecrets takes out the fields that look like secrets by their names, and returns their paths.
func (f *field) removeSecrets() (paths []string) {
	f.walk("", func(path string, parent, child *field) bool {
		name := path[strings.LastIndexByte(path, '.')+1:]
		words := strings.ToLower(wordBreak.ReplaceAllString(name, "${1}_${2}"))
		// A hash by itself is as often that of a file, unless it stands beside a salt.
		isSecret := secretName.MatchString(words) && (words != "hash" || parent.children["salt"] != nil)
		if isSecret && child.kinds != boolean && child.kinds != date && (words != "pass" || child.kinds == text) {
			paths = append(paths, path)
			delete(parent.children, name)
			return false
		}
		return len(child.children) <= maxKeys
	})
	return paths
}
