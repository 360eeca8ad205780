// Package jsondiff finds the fields at which a stored document differs from the right one.
//
// Where MongoDB leaves an order open, several documents are right. Given a few of them, it requires what they agree on:
// items that trade places among them may stand in any order, and all others must keep their place.
package jsondiff

import (
	"bytes"
	"cmp"
	"encoding/json"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
)

// WhyUndecided explains Result.Undecided to a user.
const WhyUndecided = "the value depends on the order of joined documents, which MongoDB leaves open: " +
	"give the $lookup a $sort that ends in _id"

const maxPaths = 50

// Result holds sorted, dotted paths, without array positions. The empty path is the whole document.
type Result struct {
	Differing []string
	// Undecided is where the right documents differ in content, and the stored one matches none of them.
	Undecided []string
}

// Decode keeps every digit of a number.
func Decode(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// Join extends a dotted path.
func Join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

// Compare takes decoded values. sameNumber is asked about numbers that are spelled differently, and may be nil.
func Compare(right []any, stored any, sameNumber func(path string, right, stored json.Number) bool) Result {
	c := newComparison(sameNumber)
	c.compare("", right, stored)
	sorted := func(found map[string]bool) []string {
		return slices.Sorted(maps.Keys(found))[:min(len(found), maxPaths)]
	}
	return Result{sorted(c.differing), sorted(c.undecided)}
}

type comparison struct {
	sameNumber           func(path string, right, stored json.Number) bool
	differing, undecided map[string]bool
}

func newComparison(sameNumber func(string, json.Number, json.Number) bool) comparison {
	return comparison{sameNumber, map[string]bool{}, map[string]bool{}}
}

// absent stands for a field that a document lacks, which is not the same as null.
type absent struct{}

func fieldOf(object map[string]any, key string) any {
	if value, ok := object[key]; ok {
		return value
	}
	return absent{}
}

func (c comparison) compare(path string, right []any, stored any) {
	objects, arrays := allOf[map[string]any](right), allOf[[]any](right)
	object, isObject := stored.(map[string]any)
	array, isArray := stored.([]any)
	sameLength := arrays != nil && !slices.ContainsFunc(arrays, func(a []any) bool { return len(a) != len(arrays[0]) })
	switch {
	case objects != nil && isObject:
		keys := maps.Clone(object)
		for _, o := range objects {
			maps.Copy(keys, o)
		}
		for key := range keys {
			inner := each(objects, func(o map[string]any) any { return fieldOf(o, key) })
			c.compare(Join(path, key), inner, fieldOf(object, key))
		}
	case sameLength && isArray && len(array) == len(arrays[0]):
		c.compareArrays(path, arrays, array)
	case objects != nil, sameLength:
		c.differing[path] = true
	case slices.ContainsFunc(right, func(other any) bool { return !reflect.DeepEqual(other, right[0]) }):
		c.matchOne(path, right, stored)
	case right[0] != stored:
		a, _ := right[0].(json.Number)
		b, _ := stored.(json.Number)
		if a == "" || b == "" || c.sameNumber == nil || !c.sameNumber(path, a, b) {
			c.differing[path] = true
		}
	}
}

// matchOne is for right values that disagree. They are only a sample, so a value that is not among them may be right.
func (c comparison) matchOne(path string, right []any, stored any) {
	if !slices.ContainsFunc(right, func(one any) bool { return c.matches(path, []any{one}, stored) }) {
		c.undecided[path] = true
	}
}

// matches is compare on trial: unless it succeeds, it records nothing.
func (c comparison) matches(path string, right []any, stored any) bool {
	trial := newComparison(c.sameNumber)
	if trial.compare(path, right, stored); len(trial.differing) > 0 {
		return false
	}
	maps.Copy(c.undecided, trial.undecided)
	return true
}

// compareArrays cuts the arrays, which have one length, wherever the right ones all have the same items before the cut.
func (c comparison) compareArrays(path string, right [][]any, stored []any) {
	if len(right) == 1 {
		for i, item := range right[0] {
			c.compare(path, []any{item}, stored[i])
		}
		return
	}
	start, sums := 0, make([]uint64, len(right))
	for end := 1; end <= len(stored); end++ {
		for i, items := range right {
			sums[i] += digest(items[end-1])
		}
		// Equal neighbours may have traded places unseen.
		repeats := func(items []any) bool { return end < len(items) && reflect.DeepEqual(items[end-1], items[end]) }
		if slices.Min(sums) == slices.Max(sums) && !slices.ContainsFunc(right, repeats) {
			c.compareInAnyOrder(path, each(right, func(items []any) []any { return items[start:end] }), stored[start:end])
			start = end
		}
	}
	if start < len(stored) {
		c.matchOne(path, each(right, func(items []any) any { return items[start:] }), stored[start:])
	}
}

// compareInAnyOrder takes right arrays that hold the same items.
func (c comparison) compareInAnyOrder(path string, right [][]any, stored []any) {
	// Sorting lines up the right arrays, and as a rule puts the stored item that matches first among those left.
	right, stored = each(right, sortByDigest), sortByDigest(stored)
	var unmatched [][]any
	for i := range right[0] {
		item := each(right, func(items []any) any { return items[i] })
		if at := slices.IndexFunc(stored, func(other any) bool { return c.matches(path, item, other) }); at >= 0 {
			stored = slices.Delete(stored, at, at+1)
		} else {
			unmatched = append(unmatched, item)
		}
	}
	if len(unmatched) == 1 {
		c.compare(path, unmatched[0], stored[0])
	} else if len(unmatched) > 1 {
		c.differing[path] = true
	}
}

func sortByDigest(items []any) []any {
	type keyed struct {
		digest uint64
		item   any
	}
	all := each(items, func(item any) keyed { return keyed{digest(item), item} })
	slices.SortStableFunc(all, func(a, b keyed) int { return cmp.Compare(a.digest, b.digest) })
	return each(all, func(k keyed) any { return k.item })
}

var seed = maphash.MakeSeed()

// digest is the same for values that differ only in order, at any depth.
func digest(value any) (sum uint64) {
	switch v := value.(type) {
	case map[string]any:
		for key, inner := range v {
			sum += maphash.Comparable(seed, [2]any{key, digest(inner)})
		}
		return maphash.Comparable(seed, [2]any{"object", sum})
	case []any:
		for _, item := range v {
			sum += digest(item)
		}
		return maphash.Comparable(seed, [2]any{"array", sum})
	}
	_, isNumber := value.(json.Number)
	return maphash.Comparable(seed, [2]any{isNumber, value})
}

// allOf returns the values as T, or nil if one is something else.
func allOf[T any](values []any) (all []T) {
	for _, value := range values {
		typed, ok := value.(T)
		if !ok {
			return nil
		}
		all = append(all, typed)
	}
	return all
}

func each[T, U any](values []T, convert func(T) U) []U {
	converted := make([]U, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
