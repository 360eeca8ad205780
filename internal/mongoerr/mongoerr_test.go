package mongoerr

import (
	"errors"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// The end-to-end tests meet a real server's refusals. These are the ones that only a hosted service gives.
func TestAtlasRefusalsAreToldApart(t *testing.T) {
	atlas := func(message string) error {
		return fmt.Errorf("reading: %w", mongo.CommandError{Code: 8000, Name: "AtlasError", Message: message})
	}
	for _, c := range []struct {
		err                 error
		login, unauthorized bool
	}{
		{atlas("bad auth : authentication failed"), true, false},
		{errors.New("connection() error occurred during connection handshake: (AtlasError) bad auth"), true, false},
		{atlas("user is not allowed to do action [collMod] on [shop.products]"), false, true},
		{atlas("you are over your space quota"), false, false},
		{nil, false, false},
	} {
		if FailedLogin(c.err) != c.login || Unauthorized(c.err) != c.unauthorized {
			t.Errorf("%v: failed login %t, unauthorized %t", c.err, FailedLogin(c.err), Unauthorized(c.err))
		}
	}
}
