package connect

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestSearchLeavesOutAnAddressThatFailsAndTriesItAgainWithARead(t *testing.T) {
	t.Parallel()
	for _, page := range []int32{http.StatusServiceUnavailable, http.StatusNotFound} {
		var status, writes [2]atomic.Int32
		var urls [2]string
		for i := range urls {
			status[i].Store(http.StatusOK)
			urls[i] = serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					writes[i].Add(1)
				}
				w.WriteHeader(int(status[i].Load()))
			})
		}
		search := servers{search: fmt.Sprintf("url: [%q, %q]", urls[0], urls[1])}.open(t).Search
		send := func(method string, times int) (good int) {
			for range times {
				request, err := http.NewRequestWithContext(t.Context(), method, "/", nil)
				testenv.Must(t, err)
				response, err := search.Perform(request)
				testenv.Must(t, err)
				_ = response.Body.Close()
				if response.StatusCode == http.StatusOK {
					good++
				}
			}
			return good
		}
		status[0].Store(page)
		if reads, good := send("GET", 4), send("POST", 4); reads != 4 || good != 4 {
			t.Fatalf("%d of 4 reads and %d of 4 writes got past the address that answers %d", reads, good, page)
		}

		status[0].Store(http.StatusOK)
		for _, a := range search.(*searchClient).addresses {
			a.restUntil = time.Time{}
		}
		if send("POST", 4); writes[0].Load() != 0 {
			t.Fatal("an address that failed was tried again with a write")
		}
		send("GET", 1)
		if send("POST", 4); writes[0].Load() != 2 {
			t.Fatalf("the address that has recovered got %d of 4 writes", writes[0].Load())
		}
	}
}
