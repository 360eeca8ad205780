package sync

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/verify"
)

// Verification is how one target differs from the source.
type Verification struct {
	Mapping string `json:"mapping"`
	Sink    string `json:"sink"`
	Checked int64  `json:"checked"`
	Missing int64  `json:"missing"`
	Stale   int64  `json:"stale"`
	Extra   int64  `json:"extra"`
	// Duplicates counts the locations that several source documents have.
	Duplicates int64 `json:"duplicates"`
	// Repaired counts the differences that were seen to be gone afterwards, and Remaining those that are still there.
	Repaired  int64 `json:"repaired"`
	Remaining int64 `json:"remaining"`
	// Repairable counts those of the remaining that a repair may mend.
	Repairable int64    `json:"repairable"`
	Samples    []Sample `json:"samples"`
	// Unreachable has a sentence for each name under which readers do not find the target as it is. Each counts as a
	// difference that remains, and the documents that it hides count as missing.
	Unreachable []string `json:"unreachable,omitempty"`
	// NotCompared says what could not be compared, and so may differ.
	NotCompared []NotCompared `json:"not_compared,omitempty"`
	// DeadLetters counts the documents that are absent because they were refused. They do not count as missing.
	DeadLetters       int64        `json:"dead_letters"`
	RecentDeadLetters []DeadLetter `json:"recent_dead_letters,omitempty"`
	// Skipped says why the target cannot be verified by its nature, and Error why it could not be this time.
	Skipped string `json:"skipped,omitempty"`
	Error   string `json:"error,omitempty"`
	// Notes say what a person should know or do.
	Notes []string `json:"notes,omitempty"`
}

// Sample is one difference.
type Sample struct {
	// Kind is missing, stale, extra or duplicate.
	Kind   string `json:"kind"`
	Index  string `json:"index,omitempty"`
	Key    string `json:"key"`
	Member string `json:"member,omitempty"`
	// IDs holds the _id of each source document concerned, and Collections its database.collection.
	IDs         []string `json:"ids,omitempty"`
	Collections []string `json:"collections,omitempty"`
	// Fields holds the paths at which a stale document differs.
	Fields []string `json:"fields,omitempty"`
}

// NotCompared is a part of a target's content that verification could not look at.
type NotCompared struct {
	// Fields holds dotted paths. Without any, Reason is about whole documents.
	Fields []string `json:"fields,omitempty"`
	Reason string   `json:"reason"`
}

func (v *Verification) note(format string, args ...any) {
	v.Notes = append(v.Notes, fmt.Sprintf(format, args...))
}

func (v *Verification) take(found verify.Result, definition mapping.Definition) {
	v.Checked, v.Repaired, v.Remaining = found.Checked, found.Repaired, found.Remaining+int64(len(v.Unreachable))
	v.Missing, v.Stale = found.Found[verify.Missing], found.Found[verify.Stale]
	v.Extra, v.Duplicates = found.Found[verify.Extra], found.Found[verify.Duplicate]
	v.Repairable = found.Remaining - v.Duplicates - found.Ahead - found.Hidden
	for _, f := range found.Samples {
		sample := Sample{
			Kind: string(f.Kind), Index: f.Location.Index, Key: f.Location.Key, Member: f.Location.Member, Fields: f.Fields,
		}
		for _, d := range f.Documents {
			sample.IDs = append(sample.IDs, mapping.Spell(d.ID))
			sample.Collections = append(sample.Collections, d.Namespace.String())
		}
		v.Samples = append(v.Samples, sample)
	}
	for _, o := range slices.SortedFunc(maps.Keys(found.Unseen), func(a, b sinks.Omission) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Field, b.Field))
	}) {
		if n := len(v.NotCompared); n == 0 || v.NotCompared[n-1].Reason != o.Reason {
			v.NotCompared = append(v.NotCompared, NotCompared{Reason: o.Reason})
		}
		if last := &v.NotCompared[len(v.NotCompared)-1]; o.Field != "" {
			last.Fields = append(last.Fields, o.Field)
		}
	}
	if found.Ahead > 0 {
		v.note("%d documents have a version ahead of MongoDB's cluster time, so something else writes to this target and "+
			"no repair can replace them: stop that writer, then a re-snapshot is needed (`driftless resnapshot %s`)",
			found.Ahead, v.Mapping)
	}
	for _, sample := range v.Samples {
		if sample.Kind != string(verify.Duplicate) {
			continue
		}
		if advice := duplicateAdvice(sample, definition); !slices.Contains(v.Notes, advice) {
			v.Notes = append(v.Notes, advice)
		}
	}
}

// duplicateAdvice names the template to change, and what would tell the sample's first two documents apart.
func duplicateAdvice(sample Sample, definition mapping.Definition) string {
	setting, fix := "key", "make its fields unique, or add {{_id}} to it"
	if definition.Format == mapping.FormatSearch {
		setting = "id"
	}
	if sample.Collections[0] != sample.Collections[1] {
		fix = "it needs {{$db}}, {{$collection}} and {{_id}} to tell them apart"
	} else if sample.IDs[0] == sample.IDs[1] {
		fix = "their ids are spelled alike, so it needs {{_id | typed}}"
	}
	return fmt.Sprintf("several source documents have the same id or key in the sink, so all but one are missing: "+
		"change the template %s: %q; %s", setting, definition.Key, fix)
}
