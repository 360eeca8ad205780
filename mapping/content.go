package mapping

import (
	"fmt"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func (m *Mapping) compileContent(problems *problemList) {
	oneField := func(field, text string) template {
		t, ok := m.compileTemplate(field, text, problems)
		if ok && (len(t) != 1 || t[0].field == nil) {
			problems.add(field, "must be one field and nothing else, such as {{%s}}", map[string]string{
				"score": "sales", "expire_at": "ends",
			}[field])
			return nil
		}
		return t
	}
	if m.def.ExpireAt != "" {
		if m.expiry = oneField("expire_at", m.def.ExpireAt); m.expiry != nil && len(m.expiry[0].calls) > 0 {
			problems.add("expire_at", "takes a date as it is stored: remove the |, and compute another in the pipeline")
		}
		m.expiryTree = treeOf(fieldsOf(m.expiry)...)
	}
	switch {
	case m.def.Format == FormatText:
		m.content, _ = m.compileTemplate("value", m.def.Value, problems)
	case m.def.Format != FormatMember:
		return
	case m.def.Score != "":
		m.content = oneField("score", m.def.Score)
	}
	for i := range m.content {
		m.content[i].readsDottedKeys = true
	}
	m.selection = selection{paths: treeOf(fieldsOf(m.content)...), include: true}
}

// AppendContent is AppendBody for any format. After an error it returns dst as it was.
func (m *Mapping) AppendContent(dst []byte, ns Namespace, doc bson.Raw) ([]byte, error) {
	switch {
	case m.def.Format == FormatText:
		text, err := m.content.render(dst, ns, doc, false)
		if err != nil {
			return dst, fmt.Errorf("value %s: %w", m.def.Value, err)
		}
		return text, nil
	case m.def.Format != FormatMember:
		return m.AppendBody(dst, doc)
	case m.content == nil:
		return dst, nil
	}
	score, err := m.score(ns, doc)
	if err != nil {
		return dst, fmt.Errorf("score %s: %w", m.def.Score, err)
	}
	if score == math.Trunc(score) && math.Abs(score) < 1<<53 {
		return strconv.AppendInt(dst, int64(score), 10), nil
	}
	return strconv.AppendFloat(dst, score, 'g', -1, 64), nil
}

func (m *Mapping) score(ns Namespace, doc []byte) (float64, error) {
	p := &m.content[0]
	v, err := p.value(ns, doc)
	if err != nil || v.Type == bson.TypeDateTime && !p.has(functionDate) {
		millis, _ := v.DateTimeOK()
		return float64(millis), err
	}
	var room [32]byte
	text, err := p.spell(room[:0], v)
	score, notNumber := strconv.ParseFloat(string(text), 64)
	switch {
	case whyUnusable(v) != "" && (err != nil || notNumber != nil):
		return 0, fmt.Errorf(`the field %q %s: give it a number, or add | default "0" to the template`,
			p.field, whyUnusable(v))
	case err == nil && (notNumber != nil || math.IsNaN(score) || math.IsInf(score, 0) || v.Type == bson.TypeObjectID):
		return 0, fmt.Errorf("the field %q, of the type %s, is no finite number and no date: store one", p.field, v.Type)
	}
	return score, err
}

// latestExpiry is over 8,000 years away, and still exact where a sink takes it for a double.
const latestExpiry = 1 << 48

// ExpiresAt returns the Unix milliseconds, at least 1, from which the pipeline's output is to be absent. It is 0
// without ExpireAt, and where the field is missing or null.
func (m *Mapping) ExpiresAt(doc bson.Raw) (int64, error) {
	if m.expiry == nil {
		return 0, nil
	}
	switch v, err := m.expiry[0].value(Namespace{}, doc); {
	case err != nil || v.Type == 0 || isNull(v):
		return 0, err
	case v.Type == bson.TypeDateTime:
		return min(max(v.DateTime(), 1), latestExpiry), nil
	default:
		return 0, fmt.Errorf("expire_at %s: the field has the type %s: store a date, or make one with $toDate in the "+
			"pipeline", m.def.ExpireAt, v.Type)
	}
}
