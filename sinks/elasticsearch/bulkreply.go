package elasticsearch

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
)

var errMalformedReply = errors.New("the reply to a bulk request does not account for its documents: " +
	"check that the URL leads to a search server")

// bulkItem is the server's answer to one write.
type bulkItem struct {
	status int
	// noop means that an ingest pipeline dropped the document.
	noop bool
	// index is the quoted name of the index or alias, if the reply has it.
	index []byte
	// failure is the text of the item's error, within the reply, or nil.
	failure []byte
}

// isConflict spares the decoding of the one error that is common: a replay meets it for every document.
func (item bulkItem) isConflict() bool {
	return item.status == http.StatusConflict &&
		bytes.Contains(item.failure, []byte(`"version_conflict_engine_exception"`))
}

func (item bulkItem) decodeFailure() *failure {
	// Only a write alias has capitals, and the server replaces it by the index once the pipeline has run.
	f := &failure{status: item.status, unrouted: bytes.Contains(item.index, []byte(".P"))}
	// An error of another shape has no type, and so counts as an unknown outcome.
	_ = json.Unmarshal(item.failure, f)
	return f
}

// parseBulkReply calls visit for each item, and fails unless there are exactly count. It allocates nothing, where
// encoding/json would cost more than all else that the sink does for a document.
func parseBulkReply(reply []byte, count int, visit func(n int, item bulkItem) error) error {
	s := scanner{text: reply}
	n := 0
	for more := s.open('{', '}'); more; more = s.next('}') {
		if string(s.key()) != "items" {
			s.value()
			continue
		}
		for more := s.open('[', ']'); more; more = s.next(']') {
			item := s.item()
			if s.broken || n == count {
				return errMalformedReply
			}
			if err := visit(n, item); err != nil {
				return err
			}
			n++
		}
	}
	if s.peek(); s.broken || n != count || s.at != len(reply) {
		return errMalformedReply
	}
	return nil
}

// scanner reads JSON in place. After the first mistake it stays broken, and every loop over it ends.
type scanner struct {
	text   []byte
	at     int
	broken bool
}

// item reads {"index": {...}}, whatever the action's name.
func (s *scanner) item() (item bulkItem) {
	s.expect('{')
	s.key()
	for more := s.open('{', '}'); more; more = s.next('}') {
		key, value := s.key(), s.value()
		switch string(key) {
		case "status":
			item.status = threeDigits(value)
		case "result":
			item.noop = string(value) == `"noop"`
		case "_index":
			item.index = value
		case "error":
			item.failure = value
		}
	}
	s.expect('}')
	s.broken = s.broken || item.status == 0
	return item
}

func threeDigits(text []byte) (n int) {
	for _, c := range text {
		if len(text) != 3 || c < '0' || c > '9' {
			return 0
		}
		n = n*10 + int(c-'0')
	}
	return n
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.accept(c) {
		s.broken = true
	}
}

// open enters an object or array, and reports whether it has a first element.
func (s *scanner) open(opener, closer byte) bool {
	s.expect(opener)
	return !s.broken && !s.accept(closer)
}

// next reports whether another element follows.
func (s *scanner) next(closer byte) bool {
	if s.accept(',') {
		return !s.broken
	}
	s.expect(closer)
	return false
}

func (s *scanner) key() []byte {
	key := s.quoted()
	s.expect(':')
	return key
}

// quoted returns a string's text with its escapes.
func (s *scanner) quoted() []byte {
	s.expect('"')
	for i := s.at; i < len(s.text); i++ {
		switch s.text[i] {
		case '\\':
			i++
		case '"':
			text := s.text[s.at:i]
			s.at = i + 1
			return text
		}
	}
	s.broken = true
	return nil
}

// value returns the text of the next value. It checks only that quotes and brackets are balanced.
func (s *scanner) value() []byte {
	s.peek()
	start, depth := s.at, 0
	for s.at < len(s.text) && !s.broken {
		switch s.text[s.at] {
		case '"':
			s.quoted()
			continue
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return s.text[start:s.at]
			}
			depth--
		case ',', ' ', '\n', '\r', '\t':
			if depth == 0 {
				return s.text[start:s.at]
			}
		}
		s.at++
	}
	s.broken = true
	return nil
}
