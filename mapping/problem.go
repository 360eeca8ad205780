package mapping

import (
	"fmt"
	"slices"

	"github.com/hashicorp/go-multierror"
)

// Problem is one reason why a Definition is refused.
type Problem struct {
	// Field is the key of a config, such as collection, filter, index or key.
	Field   string
	Message string
}

func (p *Problem) Error() string { return p.Field + ": " + p.Message }

type problemList []Problem

func (l *problemList) add(field, format string, args ...any) {
	if p := (Problem{Field: field, Message: fmt.Sprintf(format, args...)}); !slices.Contains(*l, p) {
		*l = append(*l, p)
	}
}

// err returns nil if there is no problem.
func (l problemList) err() error {
	var all *multierror.Error
	for i := range l {
		all = multierror.Append(all, &l[i])
	}
	return all.ErrorOrNil()
}
