package testenv

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestTCPProxyFaults(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), PrivateRedis(t, RedisOptions{})
	proxy := ProxyTCP(t, server.URL)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: -1, ReadTimeout: time.Minute})
	defer client.Close()

	swallowed := proxy.SwallowReply("counter")
	Must(t, client.Ping(ctx).Err())
	equal(t, client.Incr(ctx, "counter").Err() != nil, true)
	<-swallowed
	equal(t, server.Client.Get(ctx, "counter").Val(), "1")

	before := client.ClientID(ctx).Val()
	proxy.Cut()
	_ = client.Ping(ctx) // may be the one to find the connection broken
	equal(t, client.ClientID(ctx).Val() > before, true)

	impatient := client.WithTimeout(50 * time.Millisecond)
	proxy.BlackHole()
	equal(t, errors.Is(impatient.Incr(ctx, "counter").Err(), os.ErrDeadlineExceeded), true)
	equal(t, server.Client.Get(ctx, "counter").Val(), "1")

	proxy.Refuse()
	equal(t, errors.Is(accepting(ctx, proxy.Addr), syscall.ECONNREFUSED), true)
	Must(t, proxy.Heal())
	equal(t, client.Incr(ctx, "counter").Val(), 2)

	proxy.Slow(200 * time.Millisecond)
	equal(t, errors.Is(impatient.Ping(ctx).Err(), os.ErrDeadlineExceeded), true)
	Must(t, client.Ping(ctx).Err())
}

func TestSearchProxyFaults(t *testing.T) {
	t.Parallel()
	name := "/" + Name(t)
	index, proxy := Search(t)+name, ProxySearch(t, Search(t))
	t.Cleanup(func() { call(t, "DELETE", index, "") })
	inject := func(fault Fault) { proxy.SetHook(func(SearchRequest) Fault { return fault }) }
	put := func(id string) int { return status(t, "PUT", proxy.URL+name+"/_doc/"+id, `{"n":1}`) }
	stored := func(id string) bool { return status(t, "GET", index+"/_doc/"+id, "") == 200 }

	inject(Fault{RejectItem: func(item BulkItem) bool { return item.ID == "b" }})
	_, body := call(t, "POST", proxy.URL+name+"/_bulk", `{"delete":{"_id":"z"}}
{"index":{"_id":"b"}}
{}
{"index":{"_id":"a"}}
{}
`)
	var reply struct {
		Errors bool
		Items  []map[string]struct{ Status int }
	}
	Must(t, json.Unmarshal([]byte(body), &reply))
	equal(t, fmt.Sprint(reply), "{true [map[delete:{404}] map[index:{429}] map[index:{201}]]}")
	equal(t, stored("a") && !stored("b"), true)

	inject(Fault{Status: 500})
	equal(t, put("c"), 500)
	equal(t, stored("c"), false)

	inject(Fault{DropReply: true})
	equal(t, put("d"), 0)
	equal(t, stored("d"), true)

	arrived, release, done := make(chan struct{}), make(chan struct{}), make(chan int)
	proxy.SetHook(func(SearchRequest) Fault { close(arrived); return Fault{Hold: release} })
	go func() { done <- put("e") }()
	<-arrived
	equal(t, stored("e"), false)
	close(release)
	equal(t, <-done, 201)

	proxy.SetHook(nil)
	proxy.LimitBody(6)
	equal(t, put("f"), 413)
	proxy.LimitBody(7)
	equal(t, put("f"), 201)
	equal(t, [2]int{proxy.Requests(), proxy.Bulks()}, [2]int{6, 1})
}

func TestPagesComeBeforeOrAfterTheRequestIsPassedOn(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int32
	node := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	defer node.Close()
	proxy, pages := ProxySearch(t, "http://"+FreeAddr(t), node.URL), NewPages(1, 0.5)
	proxy.SetHook(pages.Hook)
	seen := map[int]int{}
	for range 100 {
		seen[status(t, "GET", proxy.URL, "")]++
	}
	for _, page := range []int{404, 429, 502, 503, 504} {
		equal(t, seen[page], pages.Served(page))
	}
	equal(t, len(seen), 6)
	equal(t, int(arrived.Load()) > seen[http.StatusOK] && arrived.Load() < 100, true)
}
