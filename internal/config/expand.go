package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/driftless-sync/driftless/internal/config/textfile"
)

const maxSecretFileBytes = 1 << 20

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	errReference = errors.New("a reference is ${NAME}, ${NAME:-default} or ${file:PATH}; write $${ for a literal ${")
)

// substitute replaces the references in a scalar. What they bring in is not expanded again.
func (d *decoder) substitute(text string, depth int) (string, []error) {
	var out strings.Builder
	var errs []error
	for {
		before, rest, found := strings.Cut(text, "${")
		out.WriteString(before)
		if !found {
			return out.String(), errs
		}
		if strings.HasSuffix(before, "$") {
			out.WriteByte('{')
			text = rest
			continue
		}
		end := closingBrace(rest)
		if end < 0 || depth > maxDepth {
			return "", append(errs, errReference)
		}
		value, failed := d.dereference(rest[:end], depth)
		if d.expandedBytes += len(value); d.expandedBytes > maxTextBytes {
			return "", []error{errors.New("variables and files bring in more than the limit of 16 MB")}
		}
		errs = append(errs, failed...)
		out.WriteString(value)
		text = rest[end+1:]
	}
}

// closingBrace skips balanced braces, since a default may hold a template or another reference.
func closingBrace(text string) int {
	open := 0
	for i, c := range text {
		switch {
		case c == '{':
			open++
		case c == '}' && open == 0:
			return i
		case c == '}':
			open--
		}
	}
	return -1
}

func (d *decoder) dereference(reference string, depth int) (string, []error) {
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	if path, ok := strings.CutPrefix(reference, "file:"); ok && name != "file" {
		path, errs := d.substitute(path, depth+1)
		if len(errs) > 0 {
			return "", errs
		}
		content, err := readSecret(d.resolve(path))
		if err != nil {
			return "", []error{fmt.Errorf("cannot read %s: %w", d.resolve(path), err)}
		}
		return content, nil
	}
	if !variableName.MatchString(name) {
		return "", []error{errReference}
	}
	value, set := d.lookupEnv(name)
	switch {
	case value == "" && hasFallback:
		return d.substitute(fallback, depth+1)
	case !set:
		return "", []error{fmt.Errorf("the variable %s is not set: set it, or write ${%[1]s:-default}", name)}
	}
	return value, nil
}

func readSecret(path string) (string, error) {
	data, err := readAtMost(path, maxSecretFileBytes+1)
	if err != nil {
		return "", err
	}
	if len(data) > maxSecretFileBytes {
		return "", errors.New("it is over the limit of 1 MB")
	}
	text, bad := textfile.Decode(data)
	if bad != nil {
		return "", bad
	}
	return strings.TrimRight(text, "\n"), nil
}
