package monstache

import (
	"fmt"
	"slices"
	"strings"
)

// Note is something that the user must do or know about one Monstache setting.
type Note struct {
	Setting string `json:"setting"`
	Message string `json:"message"`
}

func (n Note) String() string { return n.Setting + ": " + n.Message }

// draftNote is a note whose message may have one %s, for the subjects that it holds for.
type draftNote struct {
	Note
	subjects []string
}

// note says something once. Given a subject, the message has one %s, where all subjects of that message are listed.
func (c *converter) note(setting, message string, subjects ...string) {
	note := Note{Setting: setting, Message: message}
	i := slices.IndexFunc(c.notes, func(known draftNote) bool { return known.Note == note })
	if i < 0 {
		i, c.notes = len(c.notes), append(c.notes, draftNote{Note: note})
	}
	for _, subject := range subjects {
		if !slices.Contains(c.notes[i].subjects, subject) {
			c.notes[i].subjects = append(c.notes[i].subjects, subject)
		}
	}
}

func (c *converter) finishNotes() (notes []Note) {
	for _, n := range c.notes {
		if list := strings.Join(n.subjects, "; "); len(n.subjects) > 1 {
			n.Message = fmt.Sprintf(n.Message, "each of ["+list+"]")
		} else if len(n.subjects) == 1 {
			n.Message = fmt.Sprintf(n.Message, list)
		}
		notes = append(notes, Note{Setting: n.Setting, Message: withReferences(n.Message)})
	}
	return notes
}

// quote keeps the marks of a reference, which %q would escape.
func quote(name string) string { return `"` + name + `"` }
