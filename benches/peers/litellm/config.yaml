model_list:
  - model_name: gpt-4o-mini
    litellm_params:
      model: openai/gpt-4o-mini
      api_base: http://127.0.0.1:@UPSTREAM@/v1
      api_key: mock
router_settings:
  num_retries: 10
  # With one deployment there is no other to turn to.
  disable_cooldowns: true
litellm_settings:
  telemetry: false
  # Otherwise it would translate Messages to Responses, which the mock lacks.
  use_chat_completions_url_for_anthropic_messages: true
  cache: @CACHE@
  cache_params:
    type: local
general_settings:
  master_key: "@KEY@"
