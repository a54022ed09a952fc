# Recorded on 2027-01-02 from llama.cpp's server. Its counters are real.
interactions:
- request:
    body: '{"model":"local","stream":true,"messages":[{"role":"system","content":"Northgate
      is a parcel depot, and you are its assistant. Answer in one sentence, by the
      rules below.\n\nWhen a parcel that is fragile arrives late, tell the sender
      and note it in the ledger. When a parcel that is chilled arrives late, tell
      the sender and note it in the ledger. When a parcel that is oversized arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is perishable arrives late, tell the sender and note it in the ledger. When
      a parcel that is unlabelled arrives late, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is chilled is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is oversized is
      refused at the door, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nCurrent time: 2027-01-04 09:00:00"},{"role":"user","content":"Find
      out why the morning''s parcels were late."}],"max_completion_tokens":16,"stream_options":{"include_usage":true}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:18080/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"I"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"''m"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" sorry"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" for"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" the"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" confusion"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":","}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" but"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" as"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" a"}}],"created":1798902489,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" chat"}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"bot"}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":","}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" I"}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"''m"}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" not"}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"length","index":0,"delta":{}}],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798902490,"id":"chatcmpl-IqAkFxtuIRJ8Cq68Dbb6KEdz5bRp1mlr","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":16,"prompt_tokens":397,"total_tokens":413,"prompt_tokens_details":{"cached_tokens":374}},"timings":{"cache_n":374,"prompt_n":23,"prompt_ms":656.076,"prompt_per_token_ms":28.52504347826087,"prompt_per_second":35.05691413799621,"predicted_n":16,"predicted_ms":539.769,"predicted_per_token_ms":33.7355625,"predicted_per_second":29.642309951108714}}


        data: [DONE]


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"local","stream":true,"messages":[{"role":"system","content":"Northgate
      is a parcel depot, and you are its assistant. Answer in one sentence, by the
      rules below.\n\nWhen a parcel that is fragile arrives late, tell the sender
      and note it in the ledger. When a parcel that is chilled arrives late, tell
      the sender and note it in the ledger. When a parcel that is oversized arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is perishable arrives late, tell the sender and note it in the ledger. When
      a parcel that is unlabelled arrives late, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is chilled is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is oversized is
      refused at the door, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nCurrent time: 2027-01-04 09:00:20"},{"role":"user","content":"Find
      out why the morning''s parcels were late."},{"role":"assistant","content":"Show
      me the scans of van 1."},{"role":"user","content":"Van 1, stop 1: delivered
      1 minutes late.\nVan 1, stop 2: delivered 2 minutes late.\nVan 1, stop 3: delivered
      3 minutes late.\nVan 1, stop 4: delivered 4 minutes late.\nVan 1, stop 5: delivered
      5 minutes late.\nVan 1, stop 6: delivered 6 minutes late.\nVan 1, stop 7: delivered
      7 minutes late.\nVan 1, stop 8: delivered 8 minutes late.\nVan 1, stop 9: delivered
      9 minutes late.\nVan 1, stop 10: delivered 10 minutes late.\nVan 1, stop 11:
      delivered 11 minutes late.\nVan 1, stop 12: delivered 12 minutes late.\nVan
      1, stop 13: delivered 13 minutes late.\nVan 1, stop 14: delivered 14 minutes
      late.\nVan 1, stop 15: delivered 15 minutes late.\nVan 1, stop 16: delivered
      16 minutes late.\nVan 1, stop 17: delivered 0 minutes late.\nVan 1, stop 18:
      delivered 1 minutes late.\nVan 1, stop 19: delivered 2 minutes late.\nVan 1,
      stop 20: delivered 3 minutes late.\nVan 1, stop 21: delivered 4 minutes late.\nVan
      1, stop 22: delivered 5 minutes late.\nVan 1, stop 23: delivered 6 minutes late.\nVan
      1, stop 24: delivered 7 minutes late.\nVan 1, stop 25: delivered 8 minutes late.\nVan
      1, stop 26: delivered 9 minutes late.\nVan 1, stop 27: delivered 10 minutes
      late.\nVan 1, stop 28: delivered 11 minutes late.\nVan 1, stop 29: delivered
      12 minutes late.\nVan 1, stop 30: delivered 13 minutes late."}],"max_completion_tokens":16,"stream_options":{"include_usage":true}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:18080/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798902492,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"The"}}],"created":1798902492,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" morning"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"''s"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" parcels"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" were"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" late"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" because"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" they"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" missed"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" the"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" van"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" at"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" the"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" van"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" stop"}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" "}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"length","index":0,"delta":{}}],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798902493,"id":"chatcmpl-aSu65tsMMQogAv3tlPbsht32vS5dwoLB","model":"smollm2","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":16,"prompt_tokens":898,"total_tokens":914,"prompt_tokens_details":{"cached_tokens":374}},"timings":{"cache_n":374,"prompt_n":524,"prompt_ms":2763.838,"prompt_per_token_ms":5.274500000000001,"prompt_per_second":189.59143046734286,"predicted_n":16,"predicted_ms":973.273,"predicted_per_token_ms":60.8295625,"predicted_per_second":16.43937518044783}}


        data: [DONE]


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
