package connect

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
)

// signer signs requests to Amazon OpenSearch Service with credentials from the SDK's default chain.
type signer struct {
	region string
	next   http.RoundTripper
	v4     *v4.Signer

	mu sync.Mutex
	// provider is nil until a request has loaded it. It caches and renews the credentials.
	provider aws.CredentialsProvider
}

func (s *signer) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	req = req.Clone(ctx)
	var body []byte
	if req.Body != nil && req.Body != http.NoBody {
		var err error
		body, err = io.ReadAll(req.Body)
		_ = req.Body.Close()
		if err != nil {
			return nil, err
		}
		setBody(req, body)
	}
	var credentials aws.Credentials
	provider, err := s.loadProvider(ctx)
	if err == nil {
		credentials, err = provider.Retrieve(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("no AWS credentials: set AWS_PROFILE or AWS_ACCESS_KEY_ID, or attach a role: %w", err)
	}
	digest := sha256.Sum256(body)
	hash := hex.EncodeToString(digest[:])
	req.Header.Set("X-Amz-Content-Sha256", hash)
	if err := s.v4.SignHTTP(ctx, credentials, req, hash, "es", s.region, time.Now()); err != nil {
		return nil, fmt.Errorf("signing the request: %w", err)
	}
	return s.next.RoundTrip(req)
}

func (s *signer) loadProvider(ctx context.Context) (aws.CredentialsProvider, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.provider == nil {
		loaded, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(s.region))
		if err != nil {
			return nil, err
		}
		s.provider = loaded.Credentials
	}
	return s.provider, nil
}
