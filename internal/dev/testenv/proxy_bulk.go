package testenv

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// BulkItem is one action of a bulk request.
type BulkItem struct {
	Action    string // index, delete, create or update
	Index, ID string
	Source    []byte // nil for a delete

	header []byte
}

// parseBulk returns nothing for a malformed request, so that the server gets to refuse it.
func parseBulk(path string, body []byte) []BulkItem {
	defaultIndex := strings.Trim(strings.TrimSuffix(path, "_bulk"), "/")
	var items []BulkItem
	wantSource := false
	for line := range bytes.Lines(body) {
		if wantSource {
			items[len(items)-1].Source, wantSource = line, false
			continue
		}
		var header map[string]struct {
			Index string `json:"_index"`
			ID    string `json:"_id"`
		}
		if json.Unmarshal(line, &header) != nil || len(header) != 1 {
			return nil
		}
		for action, at := range header {
			items = append(items, BulkItem{Action: action, Index: cmp.Or(at.Index, defaultIndex), ID: at.ID, header: line})
			wantSource = action != "delete"
		}
	}
	return items
}

// rejectItems sends on the items that the fault spares, and answers for the others.
func rejectItems(items []BulkItem, fault Fault, send func([]byte) (searchReply, error)) (searchReply, error) {
	const queueFull = `{"type":"rejected_execution_exception","reason":"injected by the test proxy"}`
	results := make([]any, len(items))
	var spared []int
	var rest []byte
	for i, item := range items {
		if !fault.RejectItem(item) {
			spared, rest = append(spared, i), append(append(rest, item.header...), item.Source...)
			continue
		}
		results[i] = map[string]any{item.Action: map[string]any{
			"_index": item.Index, "_id": item.ID, "status": cmp.Or(fault.ItemStatus, http.StatusTooManyRequests),
			"error": json.RawMessage(cmp.Or(fault.ItemError, queueFull)),
		}}
	}
	reply := searchReply{status: http.StatusOK, header: http.Header{"Content-Type": {"application/json"}}}
	var err error
	if len(spared) > 0 {
		if reply, err = send(rest); err != nil || reply.status != http.StatusOK || len(spared) == len(items) {
			return reply, err
		}
		var answered struct{ Items []json.RawMessage }
		if json.Unmarshal(reply.body, &answered) != nil || len(answered.Items) != len(spared) {
			return reply, fmt.Errorf("the reply to %d bulk items is %.200q", len(spared), reply.body)
		}
		for n, i := range spared {
			results[i] = answered.Items[n]
		}
	}
	reply.body, err = json.Marshal(map[string]any{"took": 0, "errors": true, "items": results})
	return reply, err
}
