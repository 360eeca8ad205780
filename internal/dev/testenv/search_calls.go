package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// ErrNotFound is a search server's status 404.
var ErrNotFound = errors.New("not found")

// CallSearch sends a request to the search server, and decodes the answer into reply unless that is nil. A body of
// bytes is sent as it is, and any other as JSON.
func (s *Servers) CallSearch(ctx context.Context, method, path string, body, reply any) error {
	return callSearch(ctx, http.DefaultClient, method, strings.TrimSuffix(s.SearchURL, "/")+path, body, reply)
}

func callSearch(ctx context.Context, client *http.Client, method, url string, body, reply any) (err error) {
	content, isBytes := body.([]byte)
	if !isBytes && body != nil {
		if content, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(content))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept-Encoding", "identity")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	path := request.URL.RequestURI()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s %s: %w", method, path, ErrNotFound)
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %.300s", method, path, response.Status, answer)
	case reply == nil:
		return nil
	}
	return json.Unmarshal(answer, reply)
}

// DeleteIndexes deletes the indexes, hidden or not, whose names contain a unique name.
func (s *Servers) DeleteIndexes(ctx context.Context, name string) error {
	var indexes []struct{ Index string }
	err := s.CallSearch(ctx, http.MethodGet, "/_cat/indices/*"+name+"*?expand_wildcards=all&format=json", nil, &indexes)
	for _, listed := range indexes {
		err = errors.Join(err, s.CallSearch(ctx, http.MethodDelete, "/"+listed.Index, nil, nil))
	}
	return err
}
