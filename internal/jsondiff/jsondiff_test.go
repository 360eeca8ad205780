package jsondiff

import (
	"strings"
	"testing"
)

func TestOnlyWhatTheRightDocumentsAgreeOnIsRequired(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ right, stored, differing, undecided string }{
		"one right order":           {`[1,2,3]`, `[1,3,2]`, "a", ""},
		"an order that all share":   {`[1,2,3] [1,2,3]`, `[1,3,2]`, "a", ""},
		"an open order":             {`[1,2,3] [3,2,1]`, `[2,3,1]`, "", ""},
		"another item":              {`[1,2,3] [3,2,1]`, `[2,4,1]`, "a", ""},
		"another type":              {`[1,2] [2,1]`, `["2",1]`, "a", ""},
		"an item too few":           {`[1,2,3] [3,2,1]`, `[2,1]`, "a", ""},
		"other repeats":             {`[1,1,2] [2,1,1]`, `[1,2,2]`, "a", ""},
		"ties":                      {`[1,2,3,4] [2,1,4,3]`, `[2,1,3,4]`, "", ""},
		"a move beyond the ties":    {`[1,2,3,4] [2,1,4,3]`, `[1,3,2,4]`, "a", ""},
		"repeats around a move":     {`[0,0,1,0,0,0] [0,0,0,1,0,0]`, `[1,0,0,0,0,0]`, "", ""},
		"sorted repeats":            {`[0,0,1] [0,0,1]`, `[0,1,0]`, "a", ""},
		"a field of one item":       {`[{"n":1},{"n":2}] [{"n":2},{"n":1}]`, `[{"n":3},{"n":1}]`, "a.n", ""},
		"nested open orders":        {`[{"j":[1,2]},{"j":[3,4]}] [{"j":[4,3]},{"j":[2,1]}]`, `[{"j":[3,4]},{"j":[2,1]}]`, "", ""},
		"a stored array in an item": {`[{"s":[1,2]},{"s":[3]}] [{"s":[3]},{"s":[1,2]}]`, `[{"s":[2,1]},{"s":[3]}]`, "a.s", ""},
		"a pick that was seen":      {`1 3`, `3`, "", ""},
		"a pick that was not seen":  {`1 3`, `2`, "", "a"},
		"a limit through ties":      {`[1,2] [1,4]`, `[1,3]`, "", "a"},
		"an item before those ties": {`[1,2] [1,4]`, `[0,2]`, "a", ""},
	} {
		decode := func(text string) any {
			value, err := Decode([]byte(`{"a":` + text + `}`))
			if err != nil {
				t.Fatal(err)
			}
			return value
		}
		got := Compare(each(strings.Fields(c.right), decode), decode(c.stored), nil)
		if strings.Join(got.Differing, " ") != c.differing || strings.Join(got.Undecided, " ") != c.undecided {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
