package sinktest

import (
	"errors"
	"maps"
	"slices"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

func (d *deployment) reader() sinks.Reader {
	reader, ok := d.sink.(sinks.Reader)
	if !ok {
		d.Skip("the sink is no sinks.Reader")
	}
	return reader
}

func readerComparesContent(d *deployment) {
	reader := d.reader()
	w, g := d.serve(held{"same": 3, "deleted": 3})
	d.write(w, g, sinks.Applied, change{"deleted", 4})
	document := func(key, text string) sinks.Write {
		return sinks.Write{Location: g.location(key), Version: 9, Body: []byte(text)}
	}
	_, err := w.Write(d.Context(), g.Generation, []sinks.Write{
		document("fields", `{"same":1,"changed":1,"extra":1,"nested":{"same":"a","changed":"a"}}`),
		document("digits", `{"n":9007199254740993}`),
	})
	d.must(err)

	differences, err := reader.Compare(d.Context(), g.Generation, []sinks.Write{
		document("same", body(3)),
		document("deleted", body(3)),
		document("unwritten", body(3)),
		document("fields", `{"same":1,"changed":2,"lacking":1,"nested":{"same":"a","changed":"b"}}`),
		document("digits", `{"n":9007199254740992}`),
	})
	d.must(err)
	for _, difference := range differences {
		slices.Sort(difference.Fields)
	}
	d.equal("differences", []sinks.Difference{
		{Version: 3},
		{Missing: true},
		{Missing: true},
		{Stale: true, Version: 9, Fields: []string{"changed", "extra", "lacking", "nested.changed"}},
		{Stale: true, Version: 9, Fields: []string{"n"}},
	}, differences)
}

func readerListsWhatIsHeld(d *deployment) {
	reader := d.reader()
	documents := numbered(1100, 1<<62+1)
	maps.Copy(documents, awkwardKeys())
	w, g := d.serve(documents)
	other := d.create(w, "b", 2, 1)
	d.write(w, other, sinks.Applied, change{"k1", 3})
	d.write(w, g, sinks.Applied, change{"k0", 1<<62 + 2}, change{"recent", 5})
	documents["recent"] = 5
	delete(documents, "k0")

	want, got := map[mapping.Location]sinks.Version{}, map[mapping.Location]sinks.Version{}
	locations, wantVersions := []mapping.Location{g.location("k0"), g.location("unwritten")}, []sinks.Version{0, 0}
	for key, version := range documents {
		want[g.location(key)] = version
		locations, wantVersions = append(locations, g.location(key)), append(wantVersions, version)
	}
	d.must(reader.Scan(d.Context(), g.Generation, func(entries []sinks.Entry) error {
		for _, entry := range entries {
			got[entry.Location] = entry.Version
		}
		return nil
	}))
	d.equal("scanned entries", want, got)

	versions, err := reader.Versions(d.Context(), g.Generation, locations)
	d.must(err)
	d.equal("versions", wantVersions, versions)

	stop := errors.New("stop")
	if err := reader.Scan(d.Context(), g.Generation, func([]sinks.Entry) error { return stop }); !errors.Is(err, stop) {
		d.Fatalf("Scan returned %v, want the visitor's error", err)
	}
}
