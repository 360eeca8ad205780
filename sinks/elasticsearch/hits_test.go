package elasticsearch

import "testing"

func TestOnlyAWholeReplyIsTakenForAListOfDocuments(t *testing.T) {
	const whole = `{"docs":[{"_id":"a","found":true}]}`
	for reply, valid := range map[string]bool{
		whole: true, whole + "\n": true,
		whole + "<html>": false, whole + whole: false, whole + "{": false, whole[:len(whole)-1]: false, "": false,
	} {
		if err := new(hitsReply).parse([]byte(reply)); (err == nil) != valid {
			t.Errorf("%q gives %v", reply, err)
		}
	}
}
