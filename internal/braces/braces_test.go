package braces

import "testing"

func TestBracesInsideQuotesAndAroundAPieceAreText(t *testing.T) {
	for _, c := range []struct{ template, prefix, normal, names string }{
		{"{a}", "{a}", "{a}", "{a}"},
		{"a{{{ _id }}}", "a{", "a{{{_id}}}", "a{<_id>}"},
		{`x-{{ a | default "}} | lower" }}:{{$db|lower}}`, "x-", `x-{{a|default"}} | lower"}}:{{$db|lower}}`, "x-<a>:<$db lower>"},
		{`{{ "two words" }}`, "", `{{"two words"}}`, "<two words>"},
		{"a{{ open", "a", "a{{ open", "a{{ open"},
	} {
		names := Replace(c.template, func(p Piece) string {
			if p.Calls("lower") {
				return "<" + p.Name() + " lower>"
			}
			return "<" + p.Name() + ">"
		})
		prefix, normal := Prefix(c.template), Normalize(c.template)
		if prefix != c.prefix || normal != c.normal || names != c.names || Static(c.template) != (c.prefix == c.template) {
			t.Errorf("%s has the prefix %s, the spelling %s and the names %s", c.template, prefix, normal, names)
		}
	}
}
