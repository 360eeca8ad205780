// Package textfile reads text as editors save it.
package textfile

import (
	"fmt"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Reason is why Decode refuses a file, and the fix.
const Reason = "the file is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8"

// Error is the first line of a file that is not text.
type Error struct{ Line int }

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, Reason) }

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode turns UTF-8, or UTF-16 with its byte-order mark, into UTF-8 whose lines end in \n.
func Decode(data []byte) (string, *Error) {
	decoded, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	// UTF-16 without its mark passes for UTF-8 with NULs, which would end up in a password.
	text, _, hasNUL := strings.Cut(lineEnds.Replace(string(decoded)), "\x00")
	if err != nil || hasNUL {
		return "", &Error{Line: 1 + strings.Count(text, "\n")}
	}
	return text, nil
}
