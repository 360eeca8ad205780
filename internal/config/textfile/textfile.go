// Package textfile reads text as editors save it.
package textfile

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
)

// Error says where and why a file is not text.
type Error struct {
	Line   int
	Reason string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Reason) }

// Decode turns UTF-8 or UTF-16, with or without a byte-order mark, into UTF-8 whose lines end in \n.
func Decode(data []byte) (string, *Error) {
	if order, ok := utf16Order(data); ok {
		decoded, err := utf.UTF16(order, utf.IgnoreBOM).NewDecoder().Bytes(data)
		if err != nil || len(data)%2 != 0 {
			return "", &Error{Line: 1, Reason: "the file is broken UTF-16: save it as UTF-8"}
		}
		data = decoded
	}
	// DOS tools end a file with Ctrl-Z.
	text := strings.TrimSuffix(strings.TrimLeft(string(data), "\uFEFF"), "\x1a")
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	line := 1
	for i, r := range text {
		switch {
		case r == '\n':
			line++
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD"):
			return "", &Error{Line: line, Reason: "the file is neither UTF-8 nor UTF-16: save it as UTF-8"}
		case unicode.IsControl(r) && r != '\t':
			reason := fmt.Sprintf("the file holds the control character %U: remove it, and save the file as UTF-8", r)
			return "", &Error{Line: line, Reason: reason}
		}
	}
	return text, nil
}

// utf16Order relies, where there is no mark, on a config starting with an ASCII character.
func utf16Order(data []byte) (utf.Endianness, bool) {
	switch {
	case len(data) < 2:
		return utf.BigEndian, false
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}), data[0] != 0 && data[1] == 0:
		return utf.LittleEndian, true
	}
	return utf.BigEndian, bytes.HasPrefix(data, []byte{0xFE, 0xFF}) || data[0] == 0 && data[1] != 0
}
