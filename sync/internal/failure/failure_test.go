package failure

import (
	"errors"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

func TestClassify(t *testing.T) {
	for _, c := range []struct {
		err                    error
		class                  Class
		permanent, evenIfLetIn bool
	}{
		{errors.New("connection refused"), Transient, false, false},
		{sinks.ErrFenced, Transient, false, false},
		{mongo.CommandError{Code: 10107}, Transient, false, false},
		{mongo.CommandError{Code: 286}, HistoryLost, false, false},
		{state.ErrDeposed, Deposed, false, false},
		{sinks.ErrDenied, Denied, true, false},
		{mongo.CommandError{Code: 13}, Denied, true, false},
		{mongo.CommandError{Code: 18}, Denied, true, false},
		{state.ErrNewerFormat, Fatal, true, true},
		{source.UnfitError("standalone"), Fatal, true, true},
	} {
		err := WithAdvice(fmt.Errorf("doing something: %w", c.err))
		if Classify(err) != c.class || IsPermanent(err, false) != c.permanent || IsPermanent(err, true) != c.evenIfLetIn {
			t.Errorf("%v has class %d", err, Classify(err))
		}
		if again := WithAdvice(err); again.Error() != err.Error() {
			t.Errorf("the advice is given twice: %v", again)
		}
	}
}
